"""API traffic: Mistral Data Capture extracts and batch jobs."""
