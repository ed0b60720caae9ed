"""A placed graph and its sampler, on either back end, and the batches that it makes."""
