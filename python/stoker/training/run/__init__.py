"""The files that a run is kept in."""
