"""A batch job is an input file of requests, and files of results that are paired with it."""
