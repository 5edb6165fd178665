"""This package turns paths into chunks of whole records, through folders, archives and encodings."""
