"""Adds logs to an export."""
