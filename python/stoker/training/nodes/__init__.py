"""What the node task needs beyond its labels: its models, and the graph as they see it."""
