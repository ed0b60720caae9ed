"""Kinds of label, their metrics, and the evidence that a run gives."""

import json
import re
from statistics import mean, stdev

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import torch_geometric
from safetensors.torch import load_file
from sklearn import metrics

import stoker
from oracles.layers import assert_close
from stoker.training.labels import Answers, read_labels
from stoker.training.settings import Settings

EXACT = "--fanout", "-1,-1"
NOISE = torch.randn(400, generator=torch.Generator().manual_seed(1))


def labels_of(kind, data):
    x = data.x + 0.3 * NOISE[:, None]
    return {
        "classes": data.y,
        "rare": (x[:, 0] > 1.7).long(),
        "number": 1.7e9 + 5000 * x[:, 0].double() + 0.5,
        "multi": (x[:, :3] > 1).long(),
    }[kind]


def reference(kind, truth, answers):
    """Every metric of a kind, straight from scikit-learn."""
    if kind == "number":
        return {
            "rmse": metrics.mean_squared_error(truth, answers) ** 0.5,
            "mae": metrics.mean_absolute_error(truth, answers),
            "r2": metrics.r2_score(truth, answers),
        }
    chosen = answers > 0.5 if kind == "multi" else answers.argmax(1)
    ranked = (np.eye(3)[truth], answers) if kind == "classes" else (truth, answers)
    ranked = (truth, answers[:, 1]) if kind == "rare" else ranked
    average = "binary" if kind == "rare" else "macro"
    return {
        "accuracy": metrics.accuracy_score(truth, chosen),
        "auroc": metrics.roc_auc_score(*ranked),
        "ap": metrics.average_precision_score(*ranked),
        "f1": metrics.f1_score(truth, chosen, average=average, zero_division=0),
    }


@pytest.mark.parametrize(
    ("kind", "score", "goal"),
    [
        ("classes", "accuracy", 0.8),
        ("rare", "auroc", 0.9),
        ("number", "r2", 0.7),
        ("multi", "ap", 0.8),
    ],
)
def test_each_kind_is_learnt_and_its_metrics_are_those_of_its_predictions(
    train, store, data, tmp_path, kind, score, goal
):
    data.y, run = labels_of(kind, data), tmp_path / "run"
    result = train(store(data), *EXACT, "--epochs", 6, "--dropout", 0, "--out", run)
    answers, y = stoker.Predictor(run).predict(range(400)), data.y.numpy()
    assert result["test_metrics"][score] > goal
    for key, part in ("val_metrics", slice(200, 300)), ("test_metrics", slice(300, 400)):
        assert result[key] == pytest.approx(reference(kind, y[part], answers[part]), rel=1e-3)
    guess = np.bincount(y[:200]) / 200 if kind in ("classes", "rare") else y[:200].mean(0)
    constant = np.broadcast_to(guess, answers[300:].shape)
    assert result["baseline"] == pytest.approx(reference(kind, y[300:], constant), abs=1e-6)
    chooser = "rmse" if kind == "number" else score
    curve = [epoch[f"val_{chooser}"] for epoch in result["epochs"]]
    assert curve[result["best_epoch"] - 1] == (min if kind == "number" else max)(curve)


def test_mae_seeks_the_median_and_resumes(cli, train, small, store, data, tmp_path):
    data.y, run = (2 * data.x[:, 0] + NOISE).exp(), tmp_path / "run"
    train(store(data), "--metric", "mae", "--epochs", 1, "--out", run)
    status, out, _ = cli("train", "--resume", "--epochs", 2, "--out", run)
    guessed = float((data.y[300:].double() - data.y[:200].median()).abs().mean())
    assert status == 0 and out.startswith("Test MAE") and f"{guessed:,.5g} for a constant" in out
    whole = train(store(data), "--metric", "mae", "--epochs", 2)
    assert json.loads((run / "metrics.json").read_text())["test_metrics"] == whole["test_metrics"]


@pytest.mark.parametrize(("names", "sought"), [(["fraud", "ok"], 0), (["no", "yes"], 1), (None, 1)])
def test_of_two_classes_the_one_sought_says_yes_or_is_the_rarer(names, sought):
    y = (torch.arange(100) >= 10).long()
    labels, values = read_labels(y, names)
    labels = labels.fitted(values, values, Settings(""))
    assert labels.baseline(values, labels.metrics())["ap"] == pytest.approx([0.1, 0.9][sought])


def test_a_constant_guess_ranks_nothing():
    y = torch.rand(1001, 39, generator=torch.Generator().manual_seed(0)) < 0.1
    labels, values = read_labels(y)
    labels = labels.fitted(values, values, Settings(""))
    assert {labels.baseline(values[:n], labels.metrics())["auroc"] for n in (9, 21, 1001)} == {0.5}


def test_weights_and_unknown_cells_enter_the_loss_as_in_torch(data):
    def loss(y, output, **flags):
        labels, values = read_labels(y)
        labels = labels.fitted(values, values, Settings("", **flags))
        return Answers(labels, values, output.device).observe(output, torch.arange(400))["loss"]

    y, output = labels_of("rare", data), data.x[:, :2]
    expected = F.cross_entropy(output, y, 400 / (2 * y.bincount()), reduction="sum")
    assert_close(loss(y, output, class_weights="balanced"), expected)

    y, output = labels_of("multi", data).float(), data.x[:, 2:]
    cells = F.binary_cross_entropy_with_logits(output, y, reduction="none")
    weights = 0.5 * (y / y.mean(0) + (1 - y) / (1 - y.mean(0)))
    assert_close(loss(y, output, class_weights="balanced"), (cells * weights).sum())
    y[::2, 0], y[::3, 1] = -1, torch.nan
    assert_close(loss(y, output), cells[y >= 0].sum())


def test_a_label_with_no_positive_is_left_out_of_the_average(train, store, data, tmp_path):
    data.y = labels_of("multi", data)
    data.y[300:, 0], data.y[300:350, 1] = 0, -1
    result = train(store(data), *EXACT, "--epochs", 1, "--out", tmp_path / "run")
    chances = stoker.Predictor(tmp_path / "run").predict(range(400))
    each = [
        metrics.average_precision_score(data.y[first:, c], chances[first:, c])
        for first, c in [(350, 1), (300, 2)]
    ]
    assert result["test_metrics"]["ap"] == pytest.approx(mean(each), abs=1e-4)


def test_validation_of_one_class_falls_back_to_accuracy(train, store, data):
    data.y = labels_of("rare", data) * ~data.val_mask
    result = train(store(data), "--epochs", 1)
    assert result["val_metrics"]["auroc"] is None and "val_auroc" not in result["epochs"][0]


def test_weight_decay_shrinks_the_weights(train, store, data, tmp_path):
    def size(decay):
        train(store(data), "--epochs", 3, "--weight-decay", decay, "--out", tmp_path / str(decay))
        weights = load_file(tmp_path / str(decay) / "model.safetensors")
        return sum(float(weight.square().sum()) for weight in weights.values())

    assert size(1) < size(0) / 2


def test_an_mlp_is_pygs_and_sees_no_edges(train, store, data, tmp_path):
    result = train(store(data), "--model", "mlp", "--epochs", 4, "--out", tmp_path / "run")
    theirs = torch_geometric.nn.MLP([5, 16, 3], norm=None)
    theirs.load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    chances = theirs(data.x).softmax(1)
    assert_close(torch.from_numpy(stoker.Predictor(tmp_path / "run").predict(range(400))), chances)
    right = (chances.argmax(1) == data.y)[300:].double().mean()
    assert 0.6 < result["test_accuracy"] == pytest.approx(float(right))


@pytest.mark.parametrize("task", ["node", "link"])
def test_runs_give_the_mean_and_deviation_of_single_seeds(cli, train, store, data, tmp_path, task):
    flags = store(data), "--task", task, "--epochs", 1, "--steps", 2
    train(*flags, "--seed", 5, "--runs", 2, "--out", tmp_path / "run")
    status, out, _ = cli("train", "--resume", "--runs", 3, "--out", tmp_path / "run")
    singles = [train(*flags, "--seed", seed)["test_metrics"] for seed in (5, 6, 7)]
    kept = json.loads((tmp_path / "run/metrics.json").read_text())
    assert kept["runs"]["seeds"] == [5, 6, 7] and kept["test_metrics"] == singles[0]
    for name, found in kept["runs"]["test_metrics"].items():
        values = [single[name] for single in singles]
        assert found == {
            "mean": pytest.approx(mean(values)),
            "std": stdev(values),
            "values": values,
        }
    assert status == 0 and re.match(r"Test \S+ \S+ ± \S+ over 3 seeds, against", out)


@pytest.mark.usefixtures("plots")
@pytest.mark.parametrize("kind", ["rare", "number", "multi"])
def test_the_report_holds_the_metrics_and_two_pictures(train, store, data, tmp_path, kind):
    data.y = labels_of(kind, data)
    graph = stoker.Graph.from_pyg(data)
    graph.nodes.class_names = {"rare": ["$\\x$", "_b"], "multi": ["$\\x$", "b", "c"]}.get(kind)
    result = train(store(graph, "<b>"), "--epochs", 1, "--out", tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    assert page.count("data:image/png;base64,iVBOR") == 2 and "<b>" not in page
    name = "r2" if kind == "number" else "ap"
    assert all(f"<td>{result[key][name]:.3f}" in page for key in ("test_metrics", "baseline"))


@pytest.mark.parametrize("kind", ["classes", "number", "multi"])
def test_the_files_of_each_kind(cli, train, store, data, tmp_path, kind):
    data.y, run, names = labels_of(kind, data), tmp_path / "run", ['a "b"', "=c", "d,e"]
    graph = stoker.Graph.from_pyg(data)
    graph.nodes.class_names = None if kind == "number" else names
    train(store(graph), "--epochs", 3, "--out", run)
    expected = stoker.Predictor(run).predict(range(400))
    flags = [] if kind == "number" else ["--probabilities"]
    for name in ("p.parquet", "p.csv", "p.npy"):
        assert cli("predict", run, *flags, "--out", tmp_path / name)[0] == 0
    np.testing.assert_allclose(
        np.load(tmp_path / "p.npy"), expected, rtol=1e-9, atol=1e-2 if kind == "number" else 1e-5
    )
    table = pd.read_parquet(tmp_path / "p.parquet")
    assert list(pd.read_csv(tmp_path / "p.csv")) == list(table)
    columns = "value" if kind == "number" else [f"probability_{name}" for name in names]
    np.testing.assert_array_equal(table[columns], np.load(tmp_path / "p.npy"))
    if kind == "multi":
        assert list(table.labels) == [";".join(np.array(names)[row > 0.5]) for row in expected]
    elif kind == "classes":
        assert list(table["class"]) == [names[row.argmax()] for row in expected]


@pytest.mark.parametrize(
    ("y", "flags", "message"),
    [
        (torch.arange(400), [], "--label-kind number or --label-kind class"),
        (torch.arange(800).view(400, 2), [], "2 columns of whole numbers"),
        (torch.arange(400) % 3, ["--label-kind", "multi"], "y holds 2"),
        (NOISE, ["--label-kind", "class"], "fractions"),
        (NOISE, ["--metric", "auroc"], "one of rmse, mae, r2 for numbers"),
        (NOISE, ["--class-weights", "balanced"], "left out for numbers"),
        (torch.arange(400) % 3, ["--metric", "mae"], "one of accuracy, auroc, ap, f1"),
        (torch.arange(400) < 9, ["--metric", "ap"], "validation labels that are all alike"),
        (NOISE, ["--task", "link", "--metric", "ap"], "left out for --task link"),
        ("copy", [], "copy of the labels in column 2"),
    ],
)
def test_labels_that_are_not_plain_are_explained(cli, small, store, data, y, flags, message):
    data.y = 3 * data.x[:, 2] + 1 if isinstance(y, str) else y
    status, _, err = cli("train", store(data), *small, *flags)
    assert status == 2 and message in err
