"""The contestants of `bench_step`. Each runs in a process and an environment of its own."""
