"""What `bench_edges.py` runs in processes of their own."""
