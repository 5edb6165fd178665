"""Usage and cost of Mistral calls."""
