"""A run tells its graph from another of the same sizes."""

import shutil

import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

import stoker
from stoker.graph.sets import OriginalIds
from stoker.training.run.folder import Run


def test_a_run_resumes_only_on_its_own_graph(cli, train, store, data, tmp_path):
    run = tmp_path / "run"
    train(store(data), "--epochs", 1, "--out", run)
    renamed = stoker.Graph.from_pyg(data)
    renamed.nodes.ids = OriginalIds(np.arange(400)[::-1])
    others = {
        "another split": {"val_mask": data.test_mask, "test_mask": data.val_mask},
        "other labels": {"y": (data.y + 1) % 3},
        "other edges": {"edge_index": data.edge_index.flip(0)},
        "other features": {"x": data.x.flip(1)},
    }
    graphs = {message: data.clone().update(changes) for message, changes in others.items()}
    for message, graph in (graphs | {"other node ids": renamed}).items():
        status, _, err = cli("train", store(graph), "--resume", "--epochs", 2, "--out", run)
        assert status == 2 and message in err
    data.year = torch.arange(400)
    assert len(train(store(data, "moved"), "--resume", "--epochs", 2, "--out", run)["epochs"]) == 2


@pytest.mark.parametrize("swapped", ["nodes", "edges"])
def test_a_link_run_needs_the_types_in_the_same_order(cli, train, store, tmp_path, swapped):
    edges = torch.randint(40, (2, 2, 300), generator=torch.Generator().manual_seed(0))

    def shop(nodes=1, relations=1):
        data = HeteroData()
        for name in ["user", "item"][::nodes]:
            data[name].num_nodes = 40
        for name, index in [*zip(["buys", "views"], edges, strict=True)][::relations]:
            data["user", name, "item"].edge_index = index
        return data

    run, out = tmp_path / "run", tmp_path / "top.csv"
    train(store(shop()), "--task", "link", "--edge-type", "buys", "--epochs", 1, "--out", run)
    other = store(shop(nodes=-1) if swapped == "nodes" else shop(relations=-1), "other")
    for command in (
        ["predict", run, "--graph", other, "--out", out],
        ["train", other, "--resume", "--epochs", 2, "--out", run],
    ):
        status, _, err = cli(*command)
        assert status == 2 and "order" in err


def test_another_seed_at_import_is_another_split(cli, train, data, tmp_path):
    edges, x, y, graph, run = (tmp_path / name for name in ("e.npy", "x.npy", "y.npy", "g", "run"))
    for path, tensor in (edges, data.edge_index), (x, data.x), (y, data.y):
        np.save(path, tensor)
    command = "import", edges, "--features", x, "--label", y, "--out", graph, "--force", "--seed"
    assert cli(*command, 0)[0] == 0
    train(graph, "--epochs", 1, "--out", run)
    assert cli(*command, 1)[0] == 0
    status, _, err = cli("train", "--resume", "--out", run)
    assert status == 2 and "another split" in err
    assert cli("predict", run, "--out", tmp_path / "classes.npy")[0] == 0
    assert cli(*command, 0)[0] == 0
    train("--resume", "--epochs", 2, "--out", run)


def test_recommendations_need_the_items_in_the_same_order(cli, train, tmp_path):
    ratings, items, graph, run, out = (
        tmp_path / name for name in ("ratings.csv", "items.csv", "g", "run", "top.csv")
    )
    rated = [f"u{u:02},i{i}\n" for u in range(12) for i in range(8) if (u + i) % 3]

    def imported(rows, order):
        ratings.write_text("user,item\n" + "".join(rows))
        items.write_text("item\n" + "".join(f"i{i}\n" for i in order))
        types = "--source-type", "user", "--target-type", "item", "--nodes-type", "item"
        assert cli("import", ratings, *types, "--nodes", items, "--out", graph, "--force")[0] == 0

    imported(rated, range(8))
    train(graph, "--task", "link", "--epochs", 1, "--out", run)
    imported(rated, reversed(range(8)))
    for arguments in ["predict", run, "--out", out], ["train", "--resume", "--out", run]:
        status, _, err = cli(*arguments)
        assert status == 2 and "in another order" in err
    imported(rated, range(8))
    assert cli("predict", run, "--out", out)[0] == 0


def test_without_ids_the_edges_tell_the_order(cli, train, store, data, tmp_path):
    del data.x
    data.num_nodes, run = 400, tmp_path / "run"
    train(store(data), "--task", "link", "--epochs", 1, "--steps", 1, "--out", run)
    data.edge_index = 399 - data.edge_index
    status, _, err = cli("predict", run, "--graph", store(data), "--out", tmp_path / "top.csv")
    assert status == 2 and "other edges" in err


def test_classes_need_the_columns_but_not_the_nodes_in_order(cli, train, store, data, tmp_path):
    run, out = tmp_path / "run", tmp_path / "classes.npy"
    train(store(data), "--epochs", 1, "--out", run)
    assert cli("predict", run, "--out", out)[0] == 0
    expected = np.load(out)
    data.x, data.edge_index = data.x.flip(0), 399 - data.edge_index
    assert cli("predict", run, "--graph", store(data), "--out", out)[0] == 0
    assert np.load(out)[::-1].tolist() == expected.tolist()
    data.x = data.x.roll(1, 1)
    status, _, err = cli("predict", run, "--graph", store(data), "--out", out)
    assert status == 2 and "columns in another order" in err


@pytest.mark.parametrize("name", ["unscaled", "link"])
def test_a_run_of_format_1_resumes_with_no_fingerprint_or_scaling(cli, request, tmp_path, name):
    frozen, run = request.path.parents[1] / "release/0.1.0", tmp_path / name
    shutil.copytree(frozen / name, run)
    graph = frozen / ("typed.stoker" if name == "link" else "unscaled.stoker")
    assert cli("train", graph, "--resume", "--epochs", 5, "--patience", 9, "--out", run)[0] == 0
    opened = Run(run)
    assert (opened.read_record().fingerprint, opened.read_record().encodings) == (None, {})
    history = opened.read_checkpoint().history
    assert len(history.epochs) == 5 and not history.watches_progress
