"""Where a graph's parts should live, from sizes, budgets and ranks alone."""
