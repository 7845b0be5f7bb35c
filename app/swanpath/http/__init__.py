"""What the routes and the pages share."""
