"""Learning from a database: labels with times, and the rows that had happened by each."""
