"""What releases promised: their files still open, and their documented names still work."""
