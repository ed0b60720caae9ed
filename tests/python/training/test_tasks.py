"""The library's ways in, and that nothing outside a task's file need know the task."""

import re

import numpy as np
import pytest
import torch
from scipy.stats import mannwhitneyu

import stoker
from stoker.store.columns import Column
from stoker.training import tasks
from stoker.training.loop.trainer import Trainer
from stoker.training.metrics import AUROC, LOSS, Scorecard
from stoker.training.predict import predict
from stoker.training.settings import Settings
from stoker.training.tasks import node
from stoker.training.tasks.base import Question
from stoker.training.train import train

SMALL = {"hidden": 16, "fanout": (-1, -1), "batch_size": 64, "lr": 0.02, "device": "cpu"}


class Suspects(node.LabelledNodes):
    def observe(self, output, batch):
        return self._answers.assess(output, batch.input_id)


class Detection(node.NodePrediction):
    """Its score is better when lower, and one of its metrics is no mean."""

    defaults = SMALL
    scorecard = Scorecard((LOSS, AUROC), (LOSS, AUROC), score=LOSS, progress=AUROC)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        del self.scorecard

    @classmethod
    def scorecard_of(cls, shape):
        return cls.scorecard

    def floor(self):
        return None

    def headline(self, summary):
        return f"AUROC {summary['test_auroc']}"


def test_a_task_from_outside_trains_resumes_and_predicts(store, data, tmp_path, monkeypatch):
    monkeypatch.setitem(tasks.TASKS, "detection", "Detection")
    monkeypatch.setattr(tasks, "resolve_name", lambda name: Detection)
    monkeypatch.setattr(node, "LabelledNodes", Suspects)
    data.y, run = (data.y == 0).long(), tmp_path / "run"
    train({"graph": str(store(data)), "task": "detection", "epochs": 1}, run)
    _, summary, headline = train({"epochs": 3, "device": "cpu"}, run, resume=True)
    losses = [epoch["val_loss"] for epoch in summary["epochs"]]
    assert len(losses) == 3 and summary["best_epoch"] == 1 + np.argmin(losses) > 1

    said = predict(run, Question(), tmp_path / "p.csv", device="cpu")
    _, chosen, chance = np.loadtxt(tmp_path / "p.csv", delimiter=",", skiprows=1)[300:].T
    scores, truth = np.where(chosen, chance, 1 - chance), data.y[300:].numpy() == 1
    area = mannwhitneyu(scores[truth], scores[~truth]).statistic / truth.sum() / (~truth).sum()
    assert summary["test_auroc"] == pytest.approx(area, abs=1e-3)
    assert headline == f"AUROC {summary['test_auroc']}" and "400 nodes" in said


@pytest.mark.parametrize("task", [name for name in tasks.TASKS if name != "relational"])
def test_columns_are_found_by_their_roles_whatever_their_names(store, data, tmp_path, task):
    data.x += 1e4  # So that they are scaled too.
    graph = stoker.Graph.from_pyg(data)
    names = {
        "x": ("readings", Column("features", "number")),
        "y": ("verdict", Column("label", "class")),
        "train_mask": ("seen", Column("train", "mask")),
    }
    for usual, (name, column) in names.items():
        graph.nodes.attributes[name] = graph.nodes.attributes.pop(usual)
        graph.nodes.schema[name] = column
    written = []
    for path in (store(data), store(graph, "renamed")):
        run, out = tmp_path / f"{path.name} run", tmp_path / "out.csv"
        train(SMALL | {"graph": str(path), "task": task, "epochs": 1, "steps": 2}, run)
        predict(run, Question(), out, device="cpu")
        written.append(out.read_text())
    assert written[0] == written[1]


@pytest.mark.parametrize("name", tasks.TASKS)
def test_the_help_gives_each_tasks_own_defaults(cli, name):
    flags = re.split(r" --(?=[a-z])", " ".join(cli("train", "--help")[1].split()))
    whose = "databases" if name == "relational" else f"{name}s"
    for setting, value in tasks.task_named(name).defaults.items():
        (text,) = (flag for flag in flags if flag.startswith(f"{setting.replace('_', '-')} "))
        assert f"for {whose} {str(value).strip('()').replace(' ', '')}" in text


@pytest.mark.parametrize("accumulate", [1, 3])
def test_an_update_is_torchs_on_the_mean_loss_of_its_batches(data, accumulate):
    settings = Settings("", **SMALL | {"batch_size": 200 // accumulate + 1}, dropout=0)
    settings = Settings(**vars(settings) | {"accumulate": accumulate, "epochs": 2})
    task, cpu = node.NodePrediction(stoker.Graph.from_pyg(data), settings), torch.device("cpu")
    trainer, theirs = Trainer(task, settings, cpu), task.model(settings, cpu)
    theirs.load_state_dict(trainer.model.state_dict())
    adam = torch.optim.Adam(theirs.parameters(), settings.lr)
    for _ in trainer.epochs():
        adam.zero_grad()
        logits = theirs(data.x, data.edge_index)
        torch.nn.functional.cross_entropy(logits[:200], data.y[:200]).backward()
        adam.step()
    # Adam's update is blind to a gradient's scale, but its moments are not.
    actual = trainer.checkpoint().optimizer
    torch.testing.assert_close(actual, adam.state_dict()["state"], rtol=1e-3, atol=1e-5)
