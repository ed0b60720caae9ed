"""What link prediction does with edges: choosing, splitting, finding and ranking them."""
