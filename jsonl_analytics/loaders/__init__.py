"""One module a format: its JSON Schema, its tables, its rules and its flattening."""
