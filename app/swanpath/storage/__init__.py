"""Tables, queries and stored models."""
