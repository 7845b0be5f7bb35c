"""Puts the routes and the pages together, and binds the port."""
