"""A file for each kind of input, which puts the steps together into a whole import."""
