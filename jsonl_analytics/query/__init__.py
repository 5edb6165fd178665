"""This package applies conditions, groups, joins and SQL to the tables of any format."""
