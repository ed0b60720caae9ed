"""Graphs that are known by name: downloaded, or generated in the shape of a benchmark."""
