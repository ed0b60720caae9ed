"""PyG's loaders, fed by the C++ and CUDA engine."""

from stoker.loader.link import LinkNeighborLoader
from stoker.loader.neighbor import NeighborLoader
from stoker.loader.sampler import NeighborSampler
from stoker.sampling.layout import whole_graph_degrees

__all__ = ["LinkNeighborLoader", "NeighborLoader", "NeighborSampler", "whole_graph_degrees"]
