"""Compares runs with a baseline, in any format."""
