"""Chunks to accepted records and issues: JSON Schema, and its fast equivalent."""
