"""Metrics, comparison and selection for LM Challenge logs."""
