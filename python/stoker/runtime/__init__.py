"""What every layer stands on: errors, files, streams, ranks, memory and tensors."""
