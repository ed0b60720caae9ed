"""Gives a topology what LABOR must know of it: which edges repeat an earlier one."""

from dataclasses import replace

import torch

from stoker._native.engine import graph
from stoker.graph.topology import Csc


def with_repeats(csc: Csc, threads: int) -> Csc:
    words = torch.zeros(-(-csc.num_edges // 32), dtype=torch.int32, device="cpu")
    return replace(csc, repeats=words if graph.mark_repeats(csc.view(), words, threads) else None)
