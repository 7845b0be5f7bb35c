"""The routes. Each parses, calls one service and returns a schema."""
