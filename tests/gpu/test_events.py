"""Link prediction by time on a GPU, against the CPU."""

import tempfile
import unittest
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data

import stoker
from oracles.simulator import needs_gpu
from stoker.training.predict import predict
from stoker.training.tasks.base import Question
from stoker.training.train import train


@needs_gpu
class Events(unittest.TestCase):
    def test_it_learns_and_scores_as_the_cpu_does(self):
        random = torch.Generator().manual_seed(0)
        sources = torch.randint(50, (400,), generator=random)
        data = Data(
            x=torch.randn(50, 3, generator=random),
            edge_index=torch.stack([sources, (sources + 1) % 50]),
            edge_attr=torch.randn(400, 2, generator=random),
            edge_time=torch.arange(400),
        )
        given = {"task": "link", "by_time": True, "hidden": 16, "fanout": 3, "batch_size": 64}
        with tempfile.TemporaryDirectory() as scratch:
            store, run, out = (Path(scratch, name) for name in ("store", "run", "top.csv"))
            stoker.Graph.from_pyg(data).save(store)
            given |= {"graph": str(store), "device": "cuda", "amp": True, "epochs": 2, "lr": 0.02}
            self.assertGreater(train(given, run).summary["test_ap"], 0.85)
            predict(run, Question(top=49, at="15"), out, device="cuda")
            top = np.loadtxt(out, delimiter=",", skiprows=1, usecols=(0, 2, 3))
            on_cpu = stoker.Predictor(run, device="cpu").predict(top[:, :2], at=15)
        np.testing.assert_allclose(top[:, 2], on_cpu, atol=1e-3)
