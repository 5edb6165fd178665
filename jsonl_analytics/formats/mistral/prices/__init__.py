"""A price table, from TOML, from a frame or from CSV as a spreadsheet saves it."""
