"""Links and embeddings on several ranks, against one rank that takes their whole step."""

import errno
import time
from unittest import mock

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from torch_geometric.data import Data

import stoker
from oracles.batches import random_data, random_hetero_data
from oracles.ranks import on_ranks
from stoker.nn import spread
from stoker.runtime.ranks import job_ranks
from stoker.training.loop.trainer import Trainer
from stoker.training.predict import predict
from stoker.training.run.folder import Run
from stoker.training.tasks.base import Question
from stoker.training.tasks.link import LinkPrediction, TrainingEdges
from stoker.training.train import new_settings, train

# Without decay, Adam would blow up the rounding of a gradient that is truly zero.
EXACT = {"hidden": 8, "dropout": 0, "epochs": 2, "weight_decay": 1e-3, "device": "cpu"}
LINK = EXACT | {"task": "link", "fanout": "-1,-1"}
SIZE = 3


def as_machines(rank, machines):
    job_ranks().machines = machines
    job_ranks().local = next(each for each in machines if rank in each)


def train_each(rank, size, folder, cases):
    """Only rank 0's folder is real, and no rank may join a whole table."""
    results = {}
    with (
        mock.patch.object(Run, "_plot"),
        mock.patch.object(spread, "_CHUNK_VALUES", 100),
        mock.patch.object(spread.Spread, "whole", side_effect=AssertionError),
    ):
        for name, given in cases.items():
            given = given | {"batch_size": given["batch_size"] // size}
            machines, resume = given.pop("machines", None), given.pop("resume", False)
            if size > 1:
                as_machines(rank, machines or [list(range(size))])
            outcome = train(given, folder / ("nowhere" if rank else name), resume=resume)
            results[name] = outcome and outcome.summary
    assert not (folder / "nowhere").exists()
    return results


def assert_same_run(folder, other):
    for name in ("checkpoint.safetensors", "model.safetensors"):
        actual, wanted = (load_file(each / name) for each in (folder, other))
        for each in (actual, wanted):
            each.pop("random/cpu", None)
        assert_close(actual, wanted, rtol=1e-3, atol=2e-5)


def bare_graph():
    """Distinct pairs, 241 of them to train on, so that a step of 120 leaves one."""
    pairs = torch.triu_indices(60, 60, 1)
    chosen = torch.randperm(pairs.size(1), generator=torch.Generator().manual_seed(0))[:301]
    return Data(edge_index=pairs[:, chosen], num_nodes=60)


def typed_graph():
    """Users have features, and items have none."""
    data = random_hetero_data(0).node_type_subgraph(["user", "item"])
    data["item"].x, data["item"].num_nodes = None, 50
    return data


def timed_graph():
    """211 events to train on and 45 in each other split, none of which share a time."""
    data = bare_graph()
    data.edge_time, data.edge_attr = torch.arange(301), torch.arange(301.0).cos()[:, None]
    return data


def test_ranks_take_the_steps_of_one_and_measure_what_it_does(store, data, tmp_path):
    bare = LINK | {"graph": str(store(bare_graph(), "bare")), "batch_size": 120}
    typed = bare | {"graph": str(store(typed_graph(), "typed")), "edge_type": "buys"}
    timed = bare | {"graph": str(store(timed_graph(), "timed")), "by_time": True}
    timed |= {"fanout": 4, "batch_size": 105}
    data.x, data.num_nodes = None, 400
    nodes = bare | {"graph": str(store(data)), "task": "node", "batch_size": 99}
    apart = {"machines": [[0, 1], [2]]}
    cases = {
        "bare": bare,
        "apart": bare | apart | {"accumulate": 2, "model": "gat"},
        "a copy a machine": bare | apart | {"layout": "continuous", "steps": 1, "batch_size": 6},
        "typed": typed | {"layout": "replicated", "runs": 2},
        "typed apart": typed | {"layout": "distributed", "balance_threshold": 0},
        "timed": timed,
        "timed apart": timed | apart | {"fanout": "3,2", "batch_size": 42},
        "nodes apart": nodes | apart,
    }
    together, *_ = on_ranks(SIZE, train_each, tmp_path / "many", cases)
    for name, alone in train_each(0, 1, tmp_path / "one", cases).items():
        assert_same_run(tmp_path / "many" / name, tmp_path / "one" / name)
        for key in ("test_metrics", "val_metrics", "baseline"):
            assert together[name][key] == pytest.approx(alone[key], abs=1e-5), name
        for epoch, wanted in zip(together[name]["epochs"], alone["epochs"], strict=True):
            assert epoch["loss"] == pytest.approx(wanted["loss"], abs=1e-5)
            assert sum(each["seeds"] for each in epoch["ranks"]) == wanted["ranks"][0]["seeds"]
    assert together["bare"]["epochs"][0]["ranks"][0]["seeds"] in (80, 81)

    for folder in (tmp_path / "many", tmp_path / "one"):
        predict(folder / "apart", Question(top=3), folder / "top.csv", device="cpu")
    tables = (pd.read_csv(tmp_path / each / "top.csv") for each in ("many", "one"))
    pd.testing.assert_frame_equal(*tables, atol=1e-3)


def go_on_and_fail(rank, size, folder, given):
    train_each(rank, size, folder, {"run": given | {"epochs": 2, "resume": True}})
    predictor = stoker.Predictor(folder / "run", device="cpu")
    if rank == 0:  # A question is one rank's own.
        assert predictor.predict([(0, 1)]).shape == (1,)

    # The disk fills up while the others are sending an embedding.
    bring, full = spread.Spread.to_first_rank, OSError(errno.ENOSPC, "No space left on device")

    def bring_and_fail(self, rows):
        values = bring(self, rows)
        if rank == 0 and rows.start:
            raise full
        return values

    with (
        mock.patch.object(spread.Spread, "to_first_rank", bring_and_fail),
        pytest.raises(OSError, match=r"No space left on device: .*checkpoint"),
    ):
        train_each(rank, size, folder, {"run": given | {"epochs": 3, "resume": True}})


def test_a_run_resumes_at_any_number_of_ranks_and_outlives_a_full_disk(store, tmp_path):
    given = LINK | {"graph": str(store(bare_graph())), "batch_size": 120, "machines": [[0], [1]]}
    train_each(0, 1, tmp_path, {"whole": given | {"epochs": 3}, "run": given | {"epochs": 1}})
    on_ranks(2, go_on_and_fail, tmp_path, given)
    assert len(Run(tmp_path / "run").read_checkpoint().history.epochs) == 2
    train_each(0, 1, tmp_path, {"run": given | {"epochs": 3, "resume": True}})
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def new_trainer(rank, size):
    as_machines(rank, [[each] for each in range(size)])
    settings = new_settings(LINK | {"graph": "", "batch_size": 512, "steps": 1, "epochs": 1})
    graph = stoker.Graph.from_pyg(Data(edge_index=random_data(0, 640).edge_index, num_nodes=640))
    return Trainer(LinkPrediction(graph, settings), settings, torch.device("cpu"))


def check_shares_and_overflow(rank, size):
    trainer = new_trainer(rank, size)
    list(trainer.epochs())
    tables = [each for each in trainer.checkpoint().tensors().values() if each.shape == (640, 8)]
    assert [len(each.own) for each in tables] == [320] * 4  # With the best epoch's, and Adam's.

    # One rank's overflow, in an embedding alone, skips the update on all.
    trainer._step.optimizers.scaler = scaler = torch.GradScaler("cpu", init_scale=4)
    embedding = trainer.model.inputs[0]
    for factor, scale in ((torch.inf, 2), (1, 2)):
        before = embedding.share.rows.clone()
        with embedding.anchor.register_hook(lambda grad, by=factor if rank else 1: grad * by):
            trainer.step(next(trainer.train.batches(0)))
        assert scaler.get_scale() == scale
        assert embedding.share.rows.equal(before) == (factor > 1)

    # A rank that is kept waiting for rows is not a slow one.
    trainer, count = new_trainer(rank, size), TrainingEdges.count

    def count_late(self, batch):
        time.sleep(0.5 * rank)
        return count(self, batch)

    with mock.patch.object(TrainingEdges, "count", count_late):
        (epoch,) = trainer.epochs()
    assert epoch.ranks[0].forward_seconds < epoch.seconds - 0.9


def test_each_rank_holds_its_share_and_all_skip_an_update_together():
    on_ranks(2, check_shares_and_overflow)
