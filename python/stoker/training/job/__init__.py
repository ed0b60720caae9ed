"""The processes and devices that a run uses."""
