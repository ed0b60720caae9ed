"""Benchmarks against the peers; run them with `make bench`."""
