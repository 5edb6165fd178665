"""What goes into a report, for each format and each kind of report."""
