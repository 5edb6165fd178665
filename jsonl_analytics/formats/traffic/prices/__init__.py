"""Reads a price table as people type it."""
