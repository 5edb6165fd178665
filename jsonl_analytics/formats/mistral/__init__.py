"""Mistral Data Capture extracts: one row an API call."""
