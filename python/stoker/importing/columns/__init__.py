"""Features, labels and splits, whether they come from a table or from arrays."""
