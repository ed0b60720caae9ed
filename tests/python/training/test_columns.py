"""Columns of any scale and kind."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
import torch_geometric
from safetensors.torch import load_file
from scipy.stats import norm, rankdata

import stoker
from oracles.layers import assert_close
from stoker.store.columns import Column, Field
from stoker.training.data import encoding, features, fitting, leaks


def fitted(x, training=None):
    graph = stoker.Graph({"node": stoker.graph.NodeSet(len(x), {"x": x})}, {})
    found = fitting.fit_encodings(graph, {"node": training})
    return found.get("node"), encoding.encoded(graph, found).node_sets["node"].attributes["x"]


@pytest.mark.parametrize(
    "distort",
    [
        lambda x: 1e14 * x.float() + 5e14,
        lambda x: 1e14 + 10 * x,  # float32 would make these all equal
        lambda x: (1.7e9 + 10 * x).long(),
        lambda x: 1e-9 * x,
        lambda x: 1e200 * x,
        lambda x: 12.5 + x,
    ],
)
def test_columns_are_standardised_by_the_training_nodes(data, distort):
    x = distort(data.x.double())
    exact = x.numpy().astype(np.longdouble)
    expected = (exact - exact[:200].mean(0)) / exact[:200].std(0)
    actual = fitted(x, torch.arange(200))[1]
    assert actual.dtype == torch.float32
    np.testing.assert_allclose(actual, expected.astype(float), atol=5e-3)


def test_ordinary_features_are_left_alone(data):
    generator = torch.Generator().manual_seed(0)
    words = (torch.rand(400, 300, generator=generator) < 0.02).float()
    embeddings = 0.05 * torch.randn(400, 384, generator=generator)
    embeddings[:, :3] *= 1e-30
    shares = words / words.sum(1, keepdim=True).clamp(min=1)
    for x in (data.x, 3 * data.x + 5, words, words.bool(), shares, embeddings, torch.ones(400, 1)):
        assert fitted(x) == (None, x)


def test_flags_constants_and_strays_stay_in_range(data):
    x = torch.zeros(400, 4, dtype=torch.float64)
    x[::50, 0], x[:, 1], x[200:, 2], x[:, 3], x[399, 3] = 1, 1e15, 1e9, data.x[:, 0], -1e30
    found, actual = fitted(x, torch.arange(200))
    assert found.columns == [1, 2, 3] and actual[:, 0].equal(x[:, 0].float())
    assert actual[399].tolist() == [0, 0, 2, -100]


def test_a_large_graph_is_sampled_and_copied_to_a_file(data, monkeypatch):
    x = 1e9 * data.x
    expected = fitted(x)[1]
    monkeypatch.setattr("stoker.table.files._MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(features, "_MOST_BYTES_READ_IN_PLACE", 0)
    on_disk = stoker.Table(fitted(x)[1], "disk")
    assert not on_disk.home.file.writable and on_disk.gather(range(400)).equal(expected)
    monkeypatch.setattr(features, "_MOST_VALUES_READ", 5 * 100)
    assert fitted(x)[0].mean == pytest.approx(x[::4].double().mean(0).tolist())


@pytest.mark.parametrize("flags", [[], ["--dtype", "int8", "--location", "disk"]])
def test_a_column_of_15_digit_numbers_does_not_drown_the_rest(train, store, data, flags):
    serial = 1e14 + 8e14 * torch.rand(400, 1, generator=torch.Generator().manual_seed(0)).double()
    data.x = torch.cat([data.x, serial], dim=1)
    result = train(store(data), "--epochs", 5, *flags)
    assert result["epochs"][0]["loss"] < 2 and result["test_accuracy"] > 0.85


def test_the_statistics_travel_with_the_run(cli, train, store, data, tmp_path):
    run, out = tmp_path / "run", tmp_path / "rows.npy"
    data.x = 1.7e9 + data.x.double()
    train(store(data), "--epochs", 1, "--out", run)
    resumed = train("--resume", "--epochs", 2, "--out", run)
    assert resumed["epochs"][1]["loss"] == train(store(data), "--epochs", 2)["epochs"][1]["loss"]

    mean, std = data.x[:200].mean(0), data.x[:200].std(0, correction=0)
    kept = json.loads((run / "settings.json").read_text())["scaling"]["node"]
    assert kept["mean"] == pytest.approx(mean.tolist(), abs=1e-5)
    weights, theirs = (
        load_file(run / "model.safetensors"),
        torch_geometric.nn.GraphSAGE(5, 16, 2, 3),
    )
    assert weights["scaling.node.std"].tolist() == kept["std"] == pytest.approx(std.tolist())
    assert len(theirs.load_state_dict(weights, strict=False).unexpected_keys) == 3

    data.x += 2
    assert (
        cli("predict", run, "--graph", store(data, "later"), "--embeddings", "--out", out)[0] == 0
    )
    hidden = theirs.convs[0](((data.x - mean) / std).float(), data.edge_index).relu()
    assert_close(torch.from_numpy(np.load(out)), hidden)


def test_links_are_learnt_and_recommended_as_if_from_standard_features(
    cli, train, store, data, tmp_path
):
    x, tables = data.x.double(), []
    for name, data.x in {"plain": (x - x.mean(0)) / x.std(0, correction=0), "far": x + 1e9}.items():
        run, out = tmp_path / f"{name} run", tmp_path / "top.csv"
        train(store(data, name), "--task", "link", "--epochs", 1, "--steps", 2, "--out", run)
        assert cli("predict", run, "--top", 1, "--out", out)[0] == 0
        tables.append(np.loadtxt(out, delimiter=",", skiprows=1)[:, 3])
    np.testing.assert_allclose(*tables, atol=1e-3)


@pytest.mark.parametrize(("value", "scale"), [(torch.nan, 1), (torch.inf, 1), (-torch.inf, 1e9)])
def test_a_feature_that_is_not_finite_is_named(cli, small, store, data, value, scale):
    data.x *= scale
    data.x[17, 3] = value
    status, _, err = cli("train", store(data), *small)
    assert status == 2 and f"column 3 of x is {value} for node 17" in err


CITIES, SHOPS = ["Bergen", "Oslo", "Tromsø"], [f"shop {n:02}" for n in range(41)]


def table(data, cities=CITIES):
    """A graph of mixed columns. Node 0 alone has shop 40, and only held-out nodes have Tromsø."""
    nodes = torch.arange(400)
    city = torch.where(nodes < 200, nodes % 2, nodes % 3)
    columns = {
        "city": torch.tensor([cities.index(name) for name in CITIES])[city],
        "age": (40 + 10 * data.x[:, 0]).masked_fill(nodes % 7 == 0, torch.nan),
        "shop": (nodes % 40).masked_fill(nodes == 0, 40),
        "joined": 86_400 * (19_000 + 3 * nodes),
        "spent": (3 * data.x[:, 4]).exp(),
        "member": nodes % 5 == 0,
    }
    fields = [
        Field("city", "category", categories=cities),
        Field("age", "number", gaps=True),
        Field("shop", "category", categories=SHOPS),
        Field("joined", "date"),
        Field("spent", "number"),
        Field("member", "boolean"),
    ]
    graph = stoker.Graph.from_pyg(data)
    graph.nodes.attributes["x"] = torch.stack([c.double() for c in columns.values()], dim=1)
    graph.nodes.schema["x"] = Column.of_features(fields)
    return graph


def test_each_kind_of_column_is_encoded_by_the_training_rows_alone(data):
    graph, training = table(data), {"node": torch.arange(200)}
    found = fitting.fit_encodings(graph, training)
    given = graph.nodes.attributes["x"].numpy()
    city, age, shop, joined, spent, member = given.T
    numbers = [(c - np.nanmean(c[:200])) / np.nanstd(c[:200]) for c in (age, joined, spent)]
    year, week = (2 * np.pi * joined / 86_400 / days for days in (365.2425, 7))
    expected = [
        *np.nan_to_num(numbers).clip(-100, 100),
        member,
        *(np.sin(year), np.cos(year), np.sin(week), np.cos(week)),
        np.isnan(age),
        *(city == 2, city == 0, city == 1, shop == 40),
    ]
    inputs = encoding.encoded(graph, found).nodes.attributes
    np.testing.assert_allclose(
        np.delete(inputs["x"].numpy(), 4, 1), np.transpose(expected), atol=1e-4
    )
    ranks = norm.ppf((rankdata(spent[:200]) - 0.5) / 200)
    assert np.abs(inputs["x"][:200, 4].numpy() - ranks).mean() < 0.03
    assert inputs["category_codes"].flatten().tolist() == ((shop + 1) % 41).tolist()

    given[200:] = given[399] * [1, 1e3, 1, 2, 1e9, 1]
    assert fitting.fit_encodings(graph, training) == found


@pytest.mark.parametrize("flags", [["--fanout", "4,-1"], ["--model", "mlp"]])
def test_a_category_is_learnt_and_known_by_name_in_another_import_or_a_new_node(
    train, store, data, tmp_path, flags
):
    data.y, run = torch.arange(400) % 40 % 3, tmp_path / "run"
    result = train(
        store(graph := table(data)), *flags, "--epochs", 12, "--dropout", 0, "--out", run
    )
    assert result["test_accuracy"] > 0.95
    expected = stoker.Predictor(run).predict(range(400))
    again = stoker.Predictor(run, store(table(data, ["Alta", *CITIES[::-1]]), "again"))
    np.testing.assert_array_equal(again.predict(range(400)), expected)

    joined = pd.Timestamp(graph.nodes.attributes["x"][399, 3].item(), unit="s")
    spent = graph.nodes.attributes["x"][399, 4].item()
    row = {"city": "Bergen", "age": None, "shop": "shop 39", "spent": spent, "member": False}
    rows = {"a": row | {"joined": joined}, "b": row | {"joined": f"{joined:%Y-%m-%d}"}}
    for nodes in (rows, pd.DataFrame.from_dict(rows, orient="index")):  # Node 399 has no edges.
        assert_close(
            torch.tensor(again.predict(["a", "b"], nodes=nodes)), torch.tensor(expected[[399, 399]])
        )
    with pytest.raises(stoker.InputError, match="'a' lacks the column 'joined'"):
        again.predict(["a"], nodes={"a": row})
    with pytest.raises(stoker.InputError, match="'spent' of the new nodes is nan"):
        again.predict(["a"], nodes={"a": rows["a"] | {"spent": None}})

    graph.nodes.schema["x"].fields[4] = Field("saved", "number")
    with pytest.raises(stoker.InputError, match=r"'spent' as column 4, but .* 'saved'"):
        stoker.Predictor(run, store(graph, "renamed"))


def test_links_are_learnt_from_mixed_columns(cli, train, store, data, tmp_path):
    run = tmp_path / "run"
    result = train(store(table(data)), "--task", "link", "--epochs", 1, "--out", run)
    assert result["baseline"] == {"auc": 0.5, "recall_at_20": result["popular_recall_at_20"]}
    assert load_file(run / "model.safetensors")["inputs.0.categories.vectors.weight"].size(0) == 41
    assert cli("predict", run, "--embeddings", "--out", tmp_path / "vectors.npy")[0] == 0
    assert np.load(tmp_path / "vectors.npy").shape == (400, 16)


@pytest.mark.parametrize("model", ["sage", "gat", "gcn"])
def test_the_columns_of_edges_reach_the_model(train, store, data, tmp_path, model):
    data.edge_attr = 1e4 * data.y[data.edge_index[1]] + 1e3 * data.x[data.edge_index[0], 4]
    data.x, run = data.x[:, 3:4], tmp_path / "run"
    assert train(store(data), "--model", model, "--epochs", 8, "--out", run)["test_accuracy"] > 0.8
    assert ("convs.0.lin_edge.weight" in load_file(run / "model.safetensors")) == (model == "gat")


@pytest.mark.parametrize("model", ["sage", "gcn"])
def test_a_graph_without_features_is_learnt_from_its_structure(
    cli, train, store, data, tmp_path, model
):
    data.x, data.num_nodes, run = None, 400, tmp_path / "run"
    data.edge_index = torch_geometric.utils.to_undirected(data.edge_index)
    flags = store(data), "--model", model, "--fanout", "-1,-1"
    train(*flags, "--epochs", 2, "--out", run)
    result = train("--resume", "--fanout", "-1,-1", "--epochs", 5, "--out", run)
    assert result["test_accuracy"] > 0.85
    assert result["test_metrics"] == train(*flags, "--epochs", 5)["test_metrics"]
    predictor = stoker.Predictor(run)
    assert cli("predict", run, "--out", tmp_path / "classes.npy")[0] == 0
    assert (predictor.predict(range(400)).argmax(1) == np.load(tmp_path / "classes.npy")).all()
    friends = [("new", node) for node in range(1, 30, 3)]
    assert predictor.predict(["new"], nodes={"new": None}, edges=friends).argmax() == 1
    status, _, err = cli("train", store(data), "--model", "mlp")
    assert status == 2 and "without features" in err


@pytest.mark.parametrize("classes", [True, False])
def test_gaps_hide_no_copy_of_the_labels(classes):
    random = torch.Generator().manual_seed(0)
    y, x = torch.arange(200) % 2, torch.rand(200, 3, generator=random)
    x[torch.rand(200, 3, generator=random) < 0.1] = torch.nan

    def check(column):
        nodes = stoker.graph.NodeSet(200, {"x": torch.cat([x, column[:, None]], 1)})
        leaks.require_no_copy(nodes, y if classes else y[:, None].float(), torch.arange(200))

    check(x[:, 0].flip(0))
    for column in (
        (3.0 * y).where(x[:, 0].isfinite(), torch.nan),
        torch.arange(200.0).where(y == 1, torch.nan),
    ):
        with pytest.raises(stoker.InputError, match="copy of the labels in column 3"):
            check(column)
