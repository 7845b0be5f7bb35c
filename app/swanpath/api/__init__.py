"""Routes, their schemas, and the mapping of errors to HTTP."""
