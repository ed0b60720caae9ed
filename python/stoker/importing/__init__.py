"""From users' files, and from data sets by name, to a store."""
