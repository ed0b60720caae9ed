"""What tasks read from a graph: features, labels and splits, and how to recognise them."""
