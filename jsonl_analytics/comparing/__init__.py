"""Compares runs with a baseline, in any format. Start at `driver`, which calls the other modules in turn."""
