"""What users send and get. A class's name is that of its component in the OpenAPI document."""
