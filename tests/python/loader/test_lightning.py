"""PyG's Lightning data modules on Stoker's sampler."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch_geometric
from torch_geometric.datasets import Planetoid

from oracles.batches import random_data
from oracles.times import assert_keeps_time, with_times
from stoker import NeighborSampler


@pytest.mark.skipif(
    torch_geometric.__version__.startswith("2.6."), reason="it knows only pytorch_lightning"
)
def test_the_example_learns_under_ddp(cora):
    Planetoid(str(cora), "Cora")
    script = Path(__file__).parents[3] / "examples/lightning_sage.py"
    command = [sys.executable, script, "--root", cora, "--devices", "2"]
    output = subprocess.run(command, capture_output=True, text=True, check=False)
    assert output.returncode == 0, output.stderr
    assert float(output.stdout.split()[-1]) > 0.7


def test_link_data_samples_by_time_with_its_own_fanouts_for_validation():
    from torch_geometric.data.lightning import LightningLinkData

    data = with_times(random_data(0, 40, 200), 0)
    pairs, times = data.edge_index[:, :4], torch.tensor([0, 5, -3, 9])
    module = LightningLinkData(
        data,
        pairs,
        None,
        times,
        pairs,
        None,
        times,
        link_sampler=NeighborSampler(data, [1], time_attr="edge_time"),
        neg_sampling="binary",
        batch_size=4,
        pin_memory=False,
        eval_loader_kwargs={"num_neighbors": [3, 2]},
    )
    for loader, fanouts in (module.val_dataloader(), [3, 2]), (module.train_dataloader(), [1]):
        (batch,) = loader
        assert_keeps_time(batch, data, times[batch.input_id], fanouts, time_attr=["edge_time"])
