"""Any JSON Lines, under a JSON Schema of the user's own or an inferred one."""
