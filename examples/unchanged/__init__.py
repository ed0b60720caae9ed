"""PyG scripts that know nothing of Stoker, for `stoker run`. Each ends by printing a test score."""
