"""The parts of the table benchmark that need processes of their own."""
