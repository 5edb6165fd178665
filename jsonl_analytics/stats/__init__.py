"""Sums, intervals, tests and gates, for any format."""
