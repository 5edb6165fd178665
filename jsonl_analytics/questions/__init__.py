"""The user's own questions, on any format: conditions, tables of facts and SQL."""
