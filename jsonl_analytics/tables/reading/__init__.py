"""Inputs to tables: which file is what, in which chunks, and in which place."""
