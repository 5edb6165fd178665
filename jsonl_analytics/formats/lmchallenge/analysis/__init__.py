"""Metrics, the reranking fit, selection and comparison."""
