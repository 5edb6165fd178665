"""Sums, intervals, tests, grouping and gates, for any format."""
