"""Finds personal details in text, and replaces them by markers."""
