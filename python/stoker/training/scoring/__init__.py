"""A model's output for all nodes, the files that ask for some, and those that it goes to."""
