import json

import pytest
import torch
from torch_geometric.data import Data

import stoker


@pytest.fixture(autouse=True)
def _no_plots(request, monkeypatch):
    """A plot takes longer than these runs do, so only the tests that ask for `plots` draw any."""
    if "plots" not in request.fixturenames:
        monkeypatch.setattr("stoker.training.run.folder.draw_curves", lambda history: b"")
        monkeypatch.setattr("stoker.training.run.report.Report.page", lambda *_: "")


@pytest.fixture(autouse=True)
def _one_thread(request, monkeypatch):
    """On tensors smaller than Cora's, threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if "cora" in request.fixturenames else 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def plots():
    pass


@pytest.fixture
def data():
    """400 nodes in 3 classes, which their features and their neighbours both hint at."""
    generator = torch.Generator().manual_seed(0)
    nodes = torch.arange(400)
    y = nodes % 3
    targets = torch.randint(399, (2000,), generator=generator)
    sources = (targets + 3 * torch.randint(133, (2000,), generator=generator)) % 399
    x = torch.randn(400, 5, generator=generator) + 1.5 * torch.eye(3, 5)[y]
    masks = {"train_mask": nodes < 200, "val_mask": nodes // 100 == 2, "test_mask": nodes >= 300}
    return Data(x=x, y=y, edge_index=torch.stack([sources, targets]), **masks)


@pytest.fixture
def store(tmp_path):
    def save(graph, name="graph"):
        graph = graph if isinstance(graph, stoker.Graph) else stoker.Graph.from_pyg(graph)
        graph.save(tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def small():
    return ["--hidden", 16, "--fanout", "4,4", "--batch-size", 64, "--lr", 0.02, "--device", "cpu"]


@pytest.fixture
def train(cli, small):
    """Trains a small model, which must succeed, and gives the JSON document."""

    def run(*arguments):
        status, out, err = cli("train", *small, *arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return run
