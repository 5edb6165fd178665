"""Requests and responses, in the shapes of every endpoint."""
