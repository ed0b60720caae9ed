"""`stoker train` on several ranks, each a real process."""

import contextlib
import io
import json
import time
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

from oracles.ranks import on_ranks
from stoker.cli import main
from stoker.training.loop.balance import new_shares
from stoker.training.run.folder import Run
from stoker.training.run.history import RankWork
from stoker.training.tasks.node import LabelledNodes

# Nothing here is random but the order of the seeds, which all ranks share.
EXACT = ["--hidden", 8, "--fanout", "-1,-1", "--dropout", 0, "--epochs", 2, "--device", "cpu"]
LAYOUTS = ["replicated", "continuous", "chunked", "distributed"]


def stoker_train(rank, size, *commands):
    """Runs each command inside the process group, and gives its status, JSON and error output."""
    outcomes = []
    for arguments in commands:
        out, err = io.StringIO(), io.StringIO()
        plotless = mock.patch.object(Run, "_plot")
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), plotless:
            try:
                main(["train", "--json", *(str(word).format(rank=rank) for word in arguments)])
            except SystemExit as stop:
                outcomes.append((stop.code, json.loads(out.getvalue() or "null"), err.getvalue()))
    return outcomes


def assert_same_weights(run, expected):
    actual, wanted = (load_file(path / "checkpoint.safetensors") for path in (run, expected))
    for name in (name for name in wanted if name.startswith("weights/")):
        torch.testing.assert_close(actual[name], wanted[name], rtol=0, atol=1e-4)


@pytest.mark.parametrize("size", [2, 3])
def test_ranks_reach_the_weights_of_one_in_every_layout(store, data, tmp_path, size):
    # The last step of each split has one seed, so the other ranks' batches are empty.
    nodes = torch.arange(400)
    data.train_mask, data.val_mask = nodes < 193, (nodes >= 200) & (nodes < 297)
    common = [store(data), *EXACT]
    cases = {layout: ["--batch-size", 96 // size, "--layout", layout] for layout in LAYOUTS}
    cases["cached"] = [*cases["distributed"], "--cache", 1000, "--block-rows", 4, "--prefetch", 1]
    cases["accumulated"] = ["--batch-size", 48 // size, "--accumulate", 2]
    models = {name: ["--model", ("sage", "gcn", "gat")[i % 3]] for i, name in enumerate(cases)}
    commands = [[*common, *cases[name], *models[name], "--out", tmp_path / name] for name in cases]
    first, *others = on_ranks(size, stoker_train, *commands)

    assert others == [[(0, None, "")] * len(cases)] * (size - 1)
    for name, (status, result, err) in zip(cases, first, strict=True):
        alone = tmp_path / f"{name} alone"
        command = [*common, *models[name], "--batch-size", 96, "--out", alone]
        ((_, expected, _),) = stoker_train(0, 1, command)
        assert status == 0 and f"with {size} ranks" in err and f"Rank {size - 1} in" in err
        assert_same_weights(tmp_path / name, alone)
        assert result["test_accuracy"] == expected["test_accuracy"]
        for epoch, wanted in zip(result["epochs"], expected["epochs"], strict=True):
            # A node that was validated twice, or not at all, would move the mean.
            for key in ("loss", "val_loss", "val_accuracy"):
                assert epoch[key] == pytest.approx(wanted[key], abs=1e-5)
            assert sum(rank["seeds"] for rank in epoch["ranks"]) == 193
            exchanged = any(rank["exchanged_bytes"] for rank in epoch["ranks"])
            assert exchanged == (name in ("distributed", "cached"))


def test_ranks_pool_the_metrics_of_any_label_with_or_without_features(store, data):
    data.y = data.x[:, 0] + data.x[:, 1]
    numbers = [store(data, "numbers"), *EXACT, "--runs", 2]
    data.y, data.x, data.num_nodes = data.x[:, :3] > 1, None, 400
    commands = numbers, [store(data, "bare"), *EXACT, "--class-weights", "balanced"]
    together, _ = on_ranks(2, stoker_train, *([*each, "--batch-size", 33] for each in commands))
    alone = stoker_train(0, 1, *([*each, "--batch-size", 66] for each in commands))
    for (_, result, _), (_, expected, _) in zip(together, alone, strict=True):
        for key in ("test_metrics", "val_metrics", "baseline"):
            assert result[key] == pytest.approx(expected[key], abs=2e-3)


def test_two_ranks_on_cora(cora):
    ((_, result, _),), _ = on_ranks(2, stoker_train, ["cora", "--root", cora, "--device", "cpu"])
    assert result["test_accuracy"] >= 0.78


def test_a_checkpoint_loads_at_another_world_size_and_only_rank_0_needs_it(store, data, tmp_path):
    common, run = [store(data), *EXACT], tmp_path / "run0"
    stoker_train(0, 1, [*common, "--batch-size", 60, "--epochs", 3, "--out", tmp_path / "whole"])
    stoker_train(0, 1, [*common, "--batch-size", 60, "--epochs", 1, "--out", run])
    again = ["--resume", "--device", "cpu", "--out", tmp_path / "run{rank}"]
    on_ranks(2, stoker_train, [*again, "--batch-size", 30, "--epochs", 2])
    stoker_train(0, 1, [*again, "--batch-size", 60, "--epochs", 3])
    assert_same_weights(run, tmp_path / "whole")
    assert not (tmp_path / "run1").exists()


def test_all_ranks_stop_on_a_mistake_that_only_one_can_see(store, data, tmp_path):
    graph = store(data)
    (tmp_path / "metrics.json").touch()
    data.x[0] = torch.nan
    mistakes = {
        "would be overwritten": [graph, "--out", tmp_path],
        "--seed is 0 on rank 0 but 1 on rank 1": [graph, "--seed", "{rank}"],
        "the loss became NaN": [store(data, "broken"), "--fanout", 1, "--batch-size", 8],
    }
    commands = ([*EXACT, *arguments] for arguments in mistakes.values())
    for outcomes in on_ranks(2, stoker_train, *commands):
        for message, (status, _, err) in zip(mistakes, outcomes, strict=True):
            assert status == 2 and message in err


def train_with_a_slow_rank(rank, size, *commands):
    score = LabelledNodes.observe

    def slowly(self, logits, batch):
        time.sleep(batch.batch_size * (0.001, 0.003)[rank])
        return score(self, logits, batch)

    LabelledNodes.observe = slowly
    return stoker_train(rank, size, *commands)


@pytest.mark.alone
def test_a_slow_rank_is_dealt_fewer_seeds_only_on_request(store, data):
    command = [store(data), *EXACT]
    outcomes, _ = on_ranks(
        2, train_with_a_slow_rank, command, [*command, "--balance-threshold", 0.1]
    )
    even, dealt = ([r["seeds"] for r in result["epochs"][1]["ranks"]] for _, result, _ in outcomes)
    assert even == [100, 100]
    assert sum(dealt) == 200 and dealt[1] < 90


def test_shares_follow_speed_past_the_threshold():
    def shares(*ranks):
        return new_shares([RankWork(seeds, seconds, 0, 0, 0) for seeds, seconds in ranks], 0.1)

    assert shares((100, 1), (100, 1.1)) is None
    assert shares((100, 1), (0, 0.001)) is None
    assert shares((100, 1), (100, 2)) == [1, 0.5]
    assert shares((200, 2), (100, 1)) == [1, 1]
    assert shares((100, 1), (100, 1000)) == [1, 0.05]
