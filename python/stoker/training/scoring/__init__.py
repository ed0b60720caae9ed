"""A model's output for all nodes, and the files that it goes to."""
