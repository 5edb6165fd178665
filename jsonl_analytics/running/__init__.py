"""Threads, processes and Dask, and the spilling of frames to disk."""
