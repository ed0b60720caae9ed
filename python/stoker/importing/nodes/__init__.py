"""What is known of a node set: its ids, and the columns that go with them."""
