"""Features of an extreme scale."""

import json

import numpy as np
import pytest
import torch
import torch_geometric
from safetensors.torch import load_file

import stoker
from oracles.layers import assert_close
from stoker.training.data import features, scaling


def fitted(x, training=None):
    graph = stoker.Graph({"node": stoker.graph.NodeSet(len(x), {"x": x})}, {})
    found = scaling.fit_scalings(graph, {"node": training})
    return found.get("node"), scaling.scaled(graph, found).node_sets["node"].attributes["x"]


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
