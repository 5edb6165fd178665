"""Frames to frames. Parts give additive sums, and ratios come last. No I/O and no printing."""
