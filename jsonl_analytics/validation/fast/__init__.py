"""Proves lines valid with one regular expression, and cuts their values out by column."""
