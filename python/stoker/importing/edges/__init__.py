"""From a stream of edges with the user's ids to a stored CSC, in bounded memory."""
