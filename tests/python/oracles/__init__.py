"""Independent references and builders that tests share."""
