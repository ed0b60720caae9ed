"""When training ends, and which epoch it keeps."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import stoker
from stoker.training.labels import Target, labels_of
from stoker.training.loop.stopping import is_over
from stoker.training.run.history import Epoch, History
from stoker.training.settings import Settings
from stoker.training.tasks.link import LinkPrediction
from stoker.training.tasks.node import NodePrediction

# 1,000 validation nodes, of which 800 are of one class.
SKEWED = {"loss": 0.5004, "accuracy": 0.8126}
CLASSES = labels_of(3, None, Target()).scorecard()


def played(curve, steps=10, baseline=SKEWED, scorecard=CLASSES, watches=True, **flags):
    """How many epochs are run and which is kept, if validation gives these pairs of figures."""
    history = History(scorecard, [], watches, baseline)
    keys = [metric.key("val") for metric in scorecard.held_out]
    for figures in curve:
        if is_over(history, Settings("", **flags), steps):
            break
        history.epochs.append(Epoch(dict(zip(keys, figures, strict=True)), 0, 0, []))
    return len(history.epochs), history.best


def test_the_baseline_is_the_labels_entropy_and_majority(data):
    data.y[data.val_mask] = (torch.arange(100) < 20).long()
    baseline = NodePrediction(stoker.Graph.from_pyg(data), Settings("")).floor()
    assert baseline["loss"] == pytest.approx(-0.8 * np.log(0.8) - 0.2 * np.log(0.2))
    assert baseline["accuracy"] == pytest.approx(0.8 + np.sqrt(0.16 / 100))


@pytest.mark.parametrize("later", [0.8, 0.797])
def test_a_falling_loss_is_learning_though_accuracy_is_the_majoritys(later):
    falling = [(0.55, 0.801), *((0.5 - 0.01 * n, later) for n in range(1, 12))]
    curve = falling + [(0.45, later)] * 99
    assert played(curve) == (12 + 6, 12)
    assert played(curve, patience=2) == (12 + 2, 12)
    assert played(curve, watches=False, baseline=None) == (1 + 3, 1)


def test_an_accuracy_that_beats_the_majority_outranks_any_loss():
    assert played([(0.4, 0.85), (0.45, 0.9), (0.3, 0.89), *[(0.5, 0.8)] * 9]) == (3 + 3, 2)


def test_a_loss_that_creeps_towards_zero_does_not_keep_a_run_going():
    epochs, best = played([(0.1**n, 1.0) for n in range(1, 99)])
    assert epochs == best < 8


def test_a_run_that_keeps_gaining_ends_after_1000_steps():
    curve = [(0.49 - 0.002 * n, 0.8) for n in range(200)]
    assert [played(curve, steps)[0] for steps in (10, 500)] == [100, 20]
    assert played(curve, epochs=7) == (7, 7)


def test_links_go_on_while_auc_rises_under_a_flat_recall():
    curve = [(0.5 + 0.05 * min(n, 5), 1.0) for n in range(30)]
    assert played(curve, baseline=None, scorecard=LinkPrediction.scorecard) == (6 + 3, 6)


def test_it_stops_early_and_tests_the_best_epoch(train, store, data):
    data.y = torch.randint(3, (400,), generator=torch.Generator().manual_seed(0))
    result = train(store(data), "--epochs", 50, "--patience", 4)
    accuracies = [epoch["val_accuracy"] for epoch in result["epochs"]]
    assert len(accuracies) == result["best_epoch"] + 4 < 50
    assert result["val_accuracy"] == max(accuracies) != accuracies[-1]
    shorter = train(store(data), "--epochs", result["best_epoch"])
    assert shorter["test_accuracy"] == result["test_accuracy"]


def test_tolokers_trains_on_while_accuracy_stays_the_majoritys(train, store, shared):
    arrays = np.load(shared / "graphs/tolokers/tolokers.npz")
    x, y, edges = (torch.tensor(arrays[key]) for key in ("node_features", "node_labels", "edges"))
    graph = store(Data(x=x, y=y, edge_index=edges.T))
    result = train(
        graph, "--batch-size", 1024, "--lr", 0.01, "--epochs", 10, "--metric", "accuracy"
    )
    first, *later = result["epochs"]
    assert {epoch["val_accuracy"] for epoch in later[:3]} == {first["val_accuracy"]}
    assert len(later) == 9 and result["best_epoch"] >= 8
