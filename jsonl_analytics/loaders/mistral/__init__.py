"""Mistral Data Capture extracts."""
