"""From requests to samples: on CPU threads or a GPU, with other ranks' rows, onto a stream."""
