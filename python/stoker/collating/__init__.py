"""PyG's `DataLoader` for many small graphs, collated in C++ from where the data set keeps them."""

from stoker.collating.loader import DataLoader

__all__ = ["DataLoader"]
