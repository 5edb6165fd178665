"""A user's schema: reading it, and laying tables out for it."""
