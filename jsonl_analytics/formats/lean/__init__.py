"""The semantic Lean error dataset: one row a labelled pair of a problem and its Lean statement."""
