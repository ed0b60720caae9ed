"""What `bench_layers` runs in each contestant's environment."""
