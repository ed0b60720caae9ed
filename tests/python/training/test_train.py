import json
import subprocess
import sys
from pathlib import Path
from statistics import mean

import pytest
import torch


def losses(result):
    return [epoch["loss"] for epoch in result["epochs"]]


@pytest.mark.parametrize(
    ("model", "smaller_dtypes"), [("sage", ["float16", "int8"]), ("gat", []), ("gcn", [])]
)
def test_cora_with_no_tuning(cli, cora, model, smaller_dtypes):
    def accuracy(*flags):
        arguments = "train", "cora", "--root", cora, "--model", model, *flags, "--json", "--seed"
        return mean(json.loads(cli(*arguments, seed)[1])["test_accuracy"] for seed in range(5))

    as_stored = accuracy()
    assert as_stored >= 0.79
    for dtype in smaller_dtypes:
        assert accuracy("--dtype", dtype) >= as_stored - 0.01


def test_it_says_where_it_trains_and_prints_only_the_result(cli, small, store, data):
    status, out, err = cli("train", store(data), *small, "--epochs", 2)
    assert status == 0
    assert out.startswith("Test accuracy") and out.count("\n") == 1
    assert "400 nodes" in err and "Epoch   2" in err
    assert "on the CPU" in err and "because of --device cpu" in err


@pytest.mark.parametrize("model", ["sage", "gat", "gcn"])
@pytest.mark.parametrize("flags", [[], ["--amp", "--labor"]])
def test_each_model_learns(train, store, data, model, flags):
    result = train(store(data), "--model", model, "--epochs", 6, *flags)
    assert result["test_accuracy"] > 0.85
    assert all(0 <= e["loader_wait_seconds"] < e["seconds"] for e in result["epochs"])


def test_the_installed_command_ends_quickly_but_loses_nothing(small, store, data, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import atexit; atexit.register(print, 'the end')")
    command = Path(sys.executable).with_name("stoker"), "train", store(data), "--epochs", 1, *small
    words = ["env", f"PYTHONPATH={tmp_path}", *map(str, command), "--out", tmp_path / "run"]
    ended = subprocess.run(words, capture_output=True, text=True, check=True)
    assert ended.stdout.startswith("Test accuracy") and ended.stdout.endswith("the end\n")
    assert ended.stderr.splitlines()[-1].startswith("The run is in")
    assert (tmp_path / "run" / "curves.png").read_bytes().endswith(b"IEND\xaeB`\x82")


def test_labor_draws_other_batches(train, store, data):
    plain, labor = (train(store(data), "--epochs", 1, *flags) for flags in ([], ["--labor"]))
    assert losses(plain) != losses(labor)


@pytest.mark.parametrize("has_unit", [False, True])
def test_amp_says_so_where_the_cpu_would_gain_nothing(
    cli, small, store, data, monkeypatch, has_unit
):
    monkeypatch.setattr("stoker._native.engine.core.has_bfloat16_unit", lambda: has_unit)
    arguments = "train", store(data), *small, "--epochs", 1, "--json"
    (_, plain, _), (_, half, said) = cli(*arguments), cli(*arguments, "--amp")
    assert ("stays in float32" in said) != has_unit
    assert (losses(json.loads(plain)) == losses(json.loads(half))) != has_unit


@pytest.mark.parametrize("model", ["sage", "gcn"])
@pytest.mark.parametrize(
    "flags", [[], ["--dtype", "int8", "--location", "disk", "--cache", "2KiB"]]
)
def test_a_last_hop_of_all_is_aggregated_once_for_the_same_run(
    cli, small, store, data, monkeypatch, model, flags
):
    flags = "--model", model, "--fanout", "3,-1", "--epochs", 2, "--json", *flags
    _, short, said = cli("train", store(data), *small, *flags)
    monkeypatch.setattr("stoker.training.tasks.node.FIXED_AGGREGATORS", {})
    _, long, not_said = cli("train", store(data), *small, *flags)
    assert "last_hop_" in said.split("Plan")[1].splitlines()[0]
    assert "last_hop_" not in not_said.split("Plan")[1].splitlines()[0]
    assert losses(json.loads(short)) == pytest.approx(losses(json.loads(long)), rel=1e-4)


def test_the_seed_decides_the_run(train, store, data):
    first, again, other = (train(store(data), "--epochs", 2, "--seed", s) for s in (1, 1, 2))
    assert losses(first) == losses(again) != losses(other)


@pytest.mark.parametrize("marker", [-1, torch.nan])
def test_unlabelled_nodes_count_as_if_they_were_in_no_split(train, store, data, marker):
    unlabelled = torch.arange(400) % 4 == 0
    masked = data.clone()
    for split in ("train_mask", "val_mask", "test_mask"):
        masked[split] = data[split] & ~unlabelled
    data.y = torch.where(unlabelled, marker, data.y)[:, None]
    actual, expected = (train(store(graph), "--epochs", 2) for graph in (data, masked))
    assert losses(actual) == losses(expected)
    assert actual["test_accuracy"] == expected["test_accuracy"]


def test_missing_splits(train, store, data):
    del data.val_mask, data.test_mask
    result = train(store(data), "--epochs", 5, "--patience", 1)
    assert (result["val_accuracy"], result["test_accuracy"], result["best_epoch"]) == (
        None,
        None,
        5,
    )
    del data.train_mask
    assert train(store(data), "--epochs", 5)["test_accuracy"] > 0.85


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.int8])
def test_features_of_any_type(train, store, data, dtype):
    data.x = data.x.round()
    expected = train(store(data), "--epochs", 1)
    data.x = data.x.to(dtype)
    assert losses(train(store(data), "--epochs", 1)) == losses(expected)


@pytest.mark.parametrize(
    "flags",
    [
        ["--threads", 1, "--prefetch", 1, "--memory", "1GiB"],
        ["--location", "disk", "--cache", 2000],
    ],
)
def test_resources_do_not_change_the_result(train, store, data, flags):
    arguments = store(data), "--epochs", 2
    assert losses(train(*arguments, *flags)) == losses(train(*arguments))


def test_features_stored_smaller_are_rounded(train, store, data):
    actual = train(store(data), "--epochs", 2, "--dtype", "bfloat16")
    data.x = data.x.bfloat16().float()
    assert losses(actual) == losses(train(store(data), "--epochs", 2))


def test_steps_cut_every_pass_short(train, store, data):
    result = train(store(data), "--epochs", 1, "--steps", 1, "--batch-size", 7)
    for accuracy in result["test_accuracy"], result["epochs"][0]["train_accuracy"]:
        assert 0 < accuracy < 1 and 7 * accuracy == pytest.approx(round(7 * accuracy))


def test_a_config_file_gives_flags_and_yields_to_typed_ones(cli, train, store, data, tmp_path):
    config = tmp_path / "tuned.toml"
    config.write_text("\ufeffbatch-size = 64\nfanout = [4, 4]\nhidden = 16\nlr = 9\namp = true\n")
    _, out, _ = cli("train", store(data), "--config", config, "--lr", 0.02, "--epochs", 1, "--json")
    assert losses(json.loads(out)) == losses(train(store(data), "--epochs", 1, "--amp"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bach-size = 4", "has the key 'bach-size'"),
        ('hidden = "wide"', "--hidden is wide, but must be a whole number"),
        ("epochs = true", "must be a whole number"),
        ("fanout = [2.5]", "such as 15,10,5"),
        ("lr: 3", "is not a TOML file"),
    ],
)
def test_a_bad_config_file_is_explained(cli, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    status, _, err = cli("train", "demo", "--config", tmp_path / "bad.toml")
    assert status == 2 and message in err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": None}, "no labels"),
        ({"y": torch.full((400,), -1)}, "no node in train_mask has a label"),
        ({"y": torch.zeros(400, 2)}, "no column of y has both 0 and 1"),
        ({"y": torch.full((400,), 0.5)}, "y is 0.5 for every training node"),
        ({"y": torch.arange(400) % 3 * 10**9}, "numbered from 0"),
        ({"val_mask": torch.ones(400, 10, dtype=torch.bool)}, "val_mask has shape [400, 10]"),
        ({"x": torch.full((400, 5), torch.nan)}, "column 0 of x is nan for node 0"),
    ],
)
def test_a_graph_that_cannot_be_trained_is_explained(cli, small, store, data, changes, message):
    data.num_nodes = 400
    status, out, err = cli("train", store(data.update(changes)), *small)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fanout", "5,-2"], "--fanout is 5,-2"),
        (["--fanout", "many"], "such as 15,10,5"),
        (["--model", "gin"], "one of sage, gat, gcn"),
        (["--model", "gat", "--hidden", 10], "a multiple of --heads"),
        (["--batch-size", 0], "--batch-size is 0"),
        (["--epochs", 0], "--epochs is 0"),
        (["--lr", "nan"], "--lr is nan"),
        (["--lr", 1e30], "lower --lr"),
        (["--dropout", 1], "less than 1"),
        (["--seed", -1], "--seed is -1"),
        (["--hidden", 10**13], "from 1 to 2^31 - 1"),
        (["--memory", "lots"], "--memory is 'lots'"),
        (["--cache", "1MiB"], "with --location host or disk"),
        (["--dtype", "int4"], "one of float32"),
        (["--location", "device"], "cannot be kept on the GPU"),
        (["--device", "tpu"], "auto, cpu, cuda"),
        (["--device", "cuda:99"], "--device is cuda:99"),
        (["--resume"], "--resume needs --out"),
    ],
)
def test_a_bad_flag_is_explained(cli, small, store, data, flags, message):
    status, out, err = cli("train", store(data), *small, *flags)
    assert (status, out) == (2, "")
    assert message in err
