"""Batch jobs of Mistral, OpenAI and Groq: input lines and their results, with the tables of an extract."""
