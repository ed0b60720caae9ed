"""What `stoker train` and `stoker predict` run. Nothing here is public."""
