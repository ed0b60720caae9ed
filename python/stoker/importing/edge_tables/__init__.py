"""What the columns of an edge table mean, and the stream of edges that it gives."""
