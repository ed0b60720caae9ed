"""Files: the store, and what goes into one. Nothing here imports torch."""
