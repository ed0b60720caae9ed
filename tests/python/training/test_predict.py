import csv

import numpy as np
import pyarrow.parquet
import pytest
import torch
import torch_geometric
from safetensors.torch import load_file

import stoker
from oracles.layers import assert_close
from stoker.graph.sets import OriginalIds
from stoker.training.scoring import layerwise


@pytest.fixture
def predict(cli, tmp_path, monkeypatch):
    """Predicts from the run in `tmp_path`, in many small batches."""
    monkeypatch.setattr(layerwise, "BATCH_VALUES", 16 * 500)
    monkeypatch.setattr(layerwise, "_MOST_BYTES_IN_MEMORY", 0)

    def run(name, *flags):
        status, _, err = cli("predict", tmp_path / "run", "--out", tmp_path / name, *flags)
        assert status == 0, err
        return tmp_path / name

    return run


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("model", "name"), [("sage", "GraphSAGE"), ("gat", "GAT"), ("gcn", "GCN")])
def test_predictions_are_pygs_on_the_whole_graph(
    train, predict, store, data, tmp_path, model, name
):
    train(
        store(data), "--model", model, "--fanout", "2,2,2", "--epochs", 1, "--out", tmp_path / "run"
    )
    options = {"heads": 4} if model == "gat" else {}
    theirs = getattr(torch_geometric.nn, name)(5, 16, 3, 3, **options)
    theirs.load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    hidden = []
    theirs.convs[-1].register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0]))
    logits = theirs(data.x, data.edge_index)

    table = pyarrow.parquet.read_table(predict("classes.parquet")).to_pydict()
    assert table["node"] == list(range(400))
    assert table["class"] == np.load(predict("classes.npy")).tolist() == logits.argmax(1).tolist()
    assert_close(torch.tensor(table["probability"]), logits.softmax(1).amax(1))
    assert_close(torch.from_numpy(np.load(predict("rows.npy", "--embeddings"))), hidden[0])
    written = np.loadtxt(predict("rows.csv", "--embeddings"), delimiter=",", skiprows=1)
    assert_close(torch.from_numpy(written[:, 1:]), hidden[0])


def test_users_ids_and_class_names_stay_text(train, predict, store, data, tmp_path):
    ids = ["@home", "-5", "-5+x", 'a,"b"\nc', "é", "007", "", *map(str, range(7, 400))]
    encoded = [text.encode() for text in ids]
    graph = stoker.Graph.from_pyg(data)
    offsets = np.cumsum([0, *map(len, encoded)])
    graph.nodes.ids = OriginalIds(np.frombuffer(b"".join(encoded), np.uint8), offsets)
    graph.nodes.class_names = ["=1+1", "-1", "it's"]
    train(store(graph), "--epochs", 3, "--out", tmp_path / "run")

    rows = read_csv(predict("classes.CSV"))
    assert [row["node"] for row in rows] == ["'@home", "-5", "'-5+x", *ids[3:]]
    assert {row["class"] for row in rows} == {"'=1+1", "-1", "it's"}
    table = pyarrow.parquet.read_table(predict("classes.parquet")).to_pydict()
    assert (table["node"], set(table["class"])) == (ids, {"=1+1", "-1", "it's"})


def test_another_graph_needs_no_labels(train, predict, store, data, tmp_path):
    train(store(data), "--epochs", 1, "--out", tmp_path / "run")
    del data.y
    other = store(data.subgraph(torch.arange(50)), "other")
    assert len(read_csv(predict("classes.csv", "--graph", other))) == 50


def test_a_failure_keeps_the_old_output_and_leaves_no_scratch(cli, train, store, data, tmp_path):
    run, out = tmp_path / "run", tmp_path / "out/classes.csv"
    train(store(data), "--fanout", 3, "--epochs", 1, "--out", run)
    out.parent.mkdir()
    out.write_text("old")
    narrow, broken = data.clone(), data.clone()
    narrow.x = data.x[:, :2]
    broken.x[399] = torch.nan
    for arguments, message in [
        ([run, "--graph", store(narrow, "narrow")], "has 2 features, but the model takes 5"),
        ([run, "--graph", store(broken, "broken")], "node 399 is not finite"),
        ([run, "--embeddings"], "no hidden layer"),
        ([run, "--out", out.with_suffix(".xlsx")], "must end in one of .csv"),
        ([tmp_path], "is not a run"),
    ]:
        status, _, err = cli("predict", "--out", out, *arguments)
        assert status == 2 and message in err
        assert [path.read_text() for path in out.parent.iterdir()] == ["old"]


def test_batches_are_bounded_by_their_edges():
    offsets = torch.tensor([0, 1, 2, 50, 50, 50, 53, 55])
    expected = [range(2), range(2, 3), range(3, 6), range(6, 7)]
    assert list(layerwise._ranges(range(7), [offsets], 6)) == expected
    assert list(layerwise._ranges(range(7), [offsets // 2, offsets - offsets // 2], 6)) == expected
    assert list(layerwise._ranges(range(7), [], 6)) == [range(6), range(6, 7)]
