"""Markets and shops whose truth is known."""
