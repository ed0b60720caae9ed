"""The contestants of `bench_accuracy`. Each runs in a process and an environment of its own."""
