"""A folder a format, and the registry that lists them."""
