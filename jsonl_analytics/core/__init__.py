"""The types that every other package passes around: formats, parts and tables."""
