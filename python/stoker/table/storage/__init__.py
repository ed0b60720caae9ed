"""The ways to keep a table's rows: a file for each, behind `base.Storage`. `choice` picks one."""
