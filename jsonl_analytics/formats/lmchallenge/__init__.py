"""LM Challenge logs: one row a token, with the payload of one or more challenges."""
