"""A format says what its numbers are, and this package decides how they look.

A format declares a report with `model`, and builds its parts with `tables`, `grouped_table`, `chart_frames`,
`run_charts` and `prose`. Then `arranging`, `cells` and `run_table` lay the report out, and `terminal`,
`html`, `markdown`, `latex`, `as_json` and `charts` draw it.
"""
