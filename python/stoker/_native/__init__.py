"""The C++ engine, one module per layer. Nothing here is public."""
