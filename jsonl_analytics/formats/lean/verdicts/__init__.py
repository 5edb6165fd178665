"""Judges' answers, and their scores against Lean labels."""
