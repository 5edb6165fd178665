"""Works a schema out from all the records."""
