"""`stoker train` and `predict` on a graph whose edges outgrow the budget."""

from unittest.mock import Mock

import numpy as np
import pytest

import stoker
from stoker.sampling.placed import placer


@pytest.fixture
def graph(tmp_path, data):
    stoker.Graph.from_pyg(data).save(tmp_path / "graph")
    return tmp_path / "graph"


def quarter_of_the_edges(graph):
    edges = stoker.open(graph).edges
    return edges.offsets.nbytes + edges.neighbors.nbytes // 4


def test_a_run_and_its_predictions_are_those_from_memory(graph, train, cli, tmp_path, monkeypatch):
    results = []
    monkeypatch.setattr(placer, "on_disk", on_disk := Mock(wraps=placer.on_disk))
    for name, budget in (("memory", 1 << 30), ("disk", quarter_of_the_edges(graph))):
        run, out = tmp_path / name, tmp_path / f"{name}.npy"
        report = train(graph, "--model", "gcn", "--epochs", 2, "--memory", budget, "--out", run)
        in_training = on_disk.call_count
        monkeypatch.setattr("stoker.placement.budget._host_share", lambda _, size=budget: size)
        status, _, err = cli("predict", run, "--probabilities", "--out", out)
        assert status == 0, err
        assert (on_disk.call_count > in_training > 0) == (name == "disk")
        results.append((report["test_metrics"], np.load(out).tolist()))
    assert results[0] == results[1]


def test_predicting_links_refuses_edges_that_outgrow_the_budget(graph, cli):
    status, _, err = cli("train", graph, "--task", "link", "--memory", quarter_of_the_edges(graph))
    assert status == 2 and "edges in memory, which takes at least" in err and "--memory" in err
