"""The parts of the loader benchmark that run in each library's own environment."""
