"""What `bench_disk.py` runs in processes of their own."""
