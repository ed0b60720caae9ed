"""A store's files: the manifest, writing and reading. Nothing here imports torch."""
