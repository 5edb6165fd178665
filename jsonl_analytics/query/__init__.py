"""Conditions, groups, joins and SQL, for any format."""
