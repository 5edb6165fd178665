"""The numbers of any records: means, a profile of each column, and a paired test."""
