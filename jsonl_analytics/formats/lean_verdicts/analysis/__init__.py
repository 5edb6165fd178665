"""Counts of answers, and their scores against the gold labels."""
