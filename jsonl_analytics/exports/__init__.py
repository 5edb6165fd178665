"""Parquet for BI tools, CSV for spreadsheets and JSONL for fine-tuning; and reading Parquet back."""
