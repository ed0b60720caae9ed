"""What `--out` keeps, and `--resume`."""

import json
import os
import signal
import threading

import pytest
import torch
import torch_geometric
from safetensors.torch import load_file

from oracles.ranks import start_ranks
from stoker.cli import main
from stoker.cli.output import stderr
from stoker.training.run.folder import Run


def assert_same_state(first, second):
    for name in ("checkpoint.safetensors", "model.safetensors"):
        torch.testing.assert_close(
            load_file(first / name), load_file(second / name), rtol=0, atol=0
        )


@pytest.mark.usefixtures("plots")
def test_a_run_keeps_its_metrics_curves_and_a_model_that_pyg_loads(train, store, data, tmp_path):
    run = tmp_path / "runs/first"
    result = train(store(data), "--fanout", "-1,-1", "--epochs", 3, "--out", run)
    assert json.loads((run / "metrics.json").read_text()) == {"format_version": 1, **result}
    assert json.loads((run / "settings.json").read_text())["settings"]["fanout"] == [-1, -1]
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")
    model = torch_geometric.nn.GraphSAGE(5, 16, 2, 3)
    model.load_state_dict(load_file(run / "model.safetensors"))
    right = model(data.x, data.edge_index).argmax(1) == data.y
    assert right[data.test_mask].sum() / 100 == pytest.approx(result["test_accuracy"])


@pytest.mark.parametrize("flags", [["--model", "gat"], ["--model", "gcn", "--amp"]])
def test_resuming_needs_no_flags_and_works_from_another_folder(
    cli, train, store, data, tmp_path, monkeypatch, flags
):
    monkeypatch.chdir(store(data).parent)
    train("graph", *flags, "--epochs", 4, "--out", "whole")
    train("graph", *flags, "--epochs", 2, "--out", "halves")
    monkeypatch.chdir("halves")
    status, _, err = cli("train", "--resume", "--out", ".", "--epochs", 4, "--device", "cpu")
    assert status == 0 and "Resuming after epoch 2" in err
    assert_same_state(tmp_path / "whole", tmp_path / "halves")


def train_until_killed(rank, size, delay, *flags):
    """The signal comes `delay` seconds after the first epoch, wherever the run is by then."""

    def note(line):
        if line.startswith("Epoch"):
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()

    stderr.print = note
    main(["train", *map(str, flags)])


def test_a_killed_run_resumes_to_the_same_weights(train, small, store, data, tmp_path):
    flags = [store(data), "--epochs", 40, "--patience", 40, "--resume", "--out"]
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    train(*flags, whole)
    for delay in (0.084, 0.031):
        meeting, arguments = tmp_path / f"meeting-{delay}", [*small, *flags, killed]
        ((process, _),) = start_ranks(1, train_until_killed, meeting, delay, *arguments)
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert len(Run(killed).read_checkpoint().history.epochs) < 40
    train(*flags, killed)
    assert_same_state(whole, killed)
    assert {path.name for path in killed.iterdir()} == {path.name for path in whole.iterdir()}


def test_a_run_killed_before_its_first_checkpoint_starts_again(cli, train, store, data, tmp_path):
    run = tmp_path / "run"
    expected = train(store(data), "--epochs", 1, "--out", run)
    for path in set(run.iterdir()) - {run / "settings.json"}:
        path.unlink()
    assert "has not finished an epoch" in cli("predict", run, "--out", tmp_path / "p.csv")[2]
    assert train("--resume", "--out", run)["epochs"][0]["loss"] == expected["epochs"][0]["loss"]


def test_mistakes_leave_a_run_as_it_was(cli, train, store, data, tmp_path):
    run, graph = tmp_path / "run", store(data)
    train(graph, "--epochs", 1, "--out", run)

    def refusal(*arguments):
        before = {path: path.read_bytes() for path in run.iterdir()}
        status, _, err = cli("train", "--out", run, *arguments)
        assert status == 2
        assert {path: path.read_bytes() for path in run.iterdir()} == before
        return err

    assert "already holds a run" in refusal(graph)
    assert "--lr is 0.5, but when the run began --lr was 0.02" in refusal("--resume", "--lr", 0.5)
    data.edge_index = data.edge_index[:, :-1]
    assert "give the same graph" in refusal(store(data, "other"), "--resume")
    with Run(run).locked():
        assert "another process is training" in refusal("--resume")


@pytest.mark.parametrize("name", ["settings.json", "metrics.json", "model.safetensors"])
def test_other_peoples_files_are_not_overwritten(cli, store, data, tmp_path, name):
    (tmp_path / name).write_text("{}")
    assert cli("train", store(data), "--out", tmp_path)[0] == 2
    assert (tmp_path / name).read_text() == "{}"


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("checkpoint.safetensors", lambda data: data[:-9], "is damaged"),
        ("checkpoint.safetensors", lambda data: b"", "is damaged"),
        ("settings.json", lambda data: data[:50], "is damaged"),
        ("settings.json", lambda data: data.replace(b'n": 2,', b'n": 3,'), "format version 3"),
        ("settings.json", lambda data: data.replace(b'n": 16', b'n": 8'), "different models"),
    ],
)
def test_a_damaged_run_is_explained(cli, train, store, data, tmp_path, name, damage, message):
    run = tmp_path / "run"
    train(store(data), "--epochs", 1, "--out", run)
    (run / name).write_bytes(damage((run / name).read_bytes()))
    for arguments in ["train", "--resume", "--out", run], ["predict", run, "--out", run / "p.npy"]:
        status, _, err = cli(*arguments)
        assert status == 2 and message in err
