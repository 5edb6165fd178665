"""A format says what its numbers are, and this package decides how they look.

A format declares a report with `model`, and builds its parts with `tables`, `charts` and `prose`.
Then `arranging`, `cells` and `run_table` lay the report out, and `terminal`, `html`, `markdown`, `latex`,
`as_json` and `vega` draw it.
"""
