"""The public face: reading, datasets and reports. `jsonl_analytics` exports what is public here."""
