"""Paths to chunks of text: folders, archives, compression, encodings and record boundaries."""
