"""Breakdowns of Lean labels, and the scoring of judges."""
