"""The C++ modules: `engine`, `layers` and `telemetry`. Nothing here is public."""
