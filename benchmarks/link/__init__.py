"""The parts of `bench_link` that run in their own processes."""
