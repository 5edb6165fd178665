"""Reads a user's schema, checks records against it, and lays tables out for it."""
