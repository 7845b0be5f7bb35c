"""One module for each page, with the forms that it sends. Each one's `router` is served."""
