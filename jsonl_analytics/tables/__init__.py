"""Formats, and the tables that they give: made a part at a time, kept, and computed on."""
