"""The parts of `bench_relational` that run in their own processes."""
