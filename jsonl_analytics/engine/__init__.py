"""Runs loaders over chunks, here or on a cluster, and keeps the results as parts."""
