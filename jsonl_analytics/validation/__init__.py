"""Turns a chunk into accepted records and issues, by a JSON Schema or by its fast equivalent."""
