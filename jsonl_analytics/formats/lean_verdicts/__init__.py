"""A judge's answers about Lean problems: one row for a problem and a category, or a problem alone."""
