"""Scripts to run and to copy from. The tests run them all."""
