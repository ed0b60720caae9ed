"""PyG's loaders, fed by the C++ and CUDA engine."""

from stoker.loader.degrees import whole_graph_degrees
from stoker.loader.link import LinkNeighborLoader
from stoker.loader.neighbor import NeighborLoader

__all__ = ["LinkNeighborLoader", "NeighborLoader", "whole_graph_degrees"]
