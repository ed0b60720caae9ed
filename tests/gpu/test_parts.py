"""Batches over the parts of a partition, delivered to a GPU."""

import tempfile
import unittest
from pathlib import Path

import torch

import stoker
from oracles.batches import assert_same_batches, random_data
from oracles.parts import scatter_parts
from oracles.ranks import on_ranks
from oracles.simulator import needs_gpu
from stoker.sampling.layout import whole_graph_degrees


def check_delivery(rank, size, folder):
    whole, part = stoker.open(folder / "whole"), stoker.open(folder / str(rank))
    options = {"batch_size": 30, "shuffle": True, "seed": 0, "distributed": True, "by_owner": False}
    for subgraph_type in ("directional", "bidirectional"):
        options["subgraph_type"] = subgraph_type
        expected = list(stoker.NeighborLoader(whole, [4, 3], **options))
        loader = stoker.NeighborLoader(part, [4, 3], device="cuda", **options)
        next(iter(loader))  # Dropped with a copy under way.
        loader.set_epoch(0)
        batches = list(loader)
        assert_same_batches(batches, expected)
        assert all(value.is_cuda for _, value in batches[0] if isinstance(value, torch.Tensor))
        ours, theirs = (whole_graph_degrees(each[0])[0] for each in (batches, expected))
        assert ours.is_cuda and torch.equal(ours.cpu(), theirs)


@needs_gpu
class Parts(unittest.TestCase):
    def test_batches_arrive_on_the_gpu_as_the_whole_graph_gives_them(self):
        with tempfile.TemporaryDirectory() as folder:
            scatter_parts(stoker.Graph.from_pyg(random_data(0)), Path(folder), 2)
            on_ranks(2, check_delivery, Path(folder))
