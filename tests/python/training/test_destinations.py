"""Where runs and predictions go, and what they never overwrite."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

from stoker.training.run.destinations import new_folder
from stoker.training.run.folder import Run


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(train, store, data):
    train(store(data), "--epochs", 1, "--out", "run")
    return Path("run")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_without_out_is_kept_under_runs(cli, small, store, data):
    _, _, err = cli("train", store(data), *small, "--epochs", 3)
    (first,) = Path("runs").iterdir()
    assert len(Run(first).read_checkpoint().history.epochs) == 3
    assert first.name.startswith("graph-") and f"The run is in {first}" in err
    second = Path(json.loads(cli("train", "graph", *small, "--epochs", 1, "--json")[1])["run"])
    assert cli("train", "no such graph")[0] == 2
    assert set(Path("runs").iterdir()) == {first, second} and first != second
    assert cli("predict", second, "--out", "classes.csv")[0] == 0


def test_commands_that_start_together_get_a_folder_each_and_a_restart_its_own(monkeypatch):
    with new_folder("a/b.stoker", 1e9) as first, new_folder("a/b.stoker", 1e9) as second:
        assert first != second and first.is_dir() and second.is_dir()
        monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")
        with new_folder("a/b.stoker", 1e9) as again, new_folder("a/b.stoker", 2e9) as another_job:
            assert again == second and another_job not in (first, second)


def test_no_training_begins_that_could_not_be_kept(cli):
    Path("runs").write_text("mine")
    status, _, err = cli("train", "demo")
    assert status == 2 and "give a writable --out" in err and "Epoch" not in err


def test_a_model_without_its_checkpoint_predicts_and_is_never_overwritten(cli, run):
    assert cli("predict", run, "--out", "before.csv")[0] == 0
    (run / "checkpoint.safetensors").unlink()
    assert cli("predict", run, "--out", "after.csv")[0] == 0
    assert Path("after.csv").read_text() == Path("before.csv").read_text()
    for kept in ("model.safetensors", "metrics.json"):
        before = contents(run)
        status, _, err = cli("train", "--resume", "--out", run)
        assert status == 2 and f"would overwrite its {kept}" in err and contents(run) == before
        (run / kept).unlink()


def test_training_writes_through_no_link_in_a_run(cli, run):
    Path("notes").write_text("mine")
    (run / "metrics.json").unlink()
    (run / "metrics.json").symlink_to("../notes")
    status, _, err = cli("train", "--resume", "--out", run)
    assert status == 2 and "symbolic link" in err and Path("notes").read_text() == "mine"


def test_predictions_replace_no_file_of_a_store_or_run(cli, run):
    Path("link.csv").symlink_to(run / "model.safetensors")
    before = contents(run), contents(Path("graph"))
    for out in (next(Path("graph").glob("*-y.npy")), "link.csv"):
        status, _, err = cli("predict", run, "--out", out)
        assert status == 2 and "own files" in err
    assert (contents(run), contents(Path("graph"))) == before
    assert cli("predict", run, "--out", run / "classes.npy")[0] == 0


def test_any_file_name_takes_predictions(cli, run, monkeypatch):
    assert cli("predict", run, "--out", "classes.npy")[0] == 0
    expected = np.load("classes.npy").tolist()
    for name in ("what?.csv", "*[a]{b}.csv", 'it\'s "so"; --.csv', os.fsdecode(b"\xff/%20.csv")):
        assert cli("predict", run, "--out", name)[0] == 0
        with Path(name).open() as file:
            assert np.loadtxt(file, delimiter=",", skiprows=1)[:, 1].tolist() == expected
    monkeypatch.setenv("HOME", str(Path("home?").absolute()))
    assert cli("predict", run, "--out", "~/a=b.parquet")[0] == 0
    with Path("home?/a=b.parquet").open("rb") as file:
        assert pyarrow.parquet.read_table(file)["class"].to_pylist() == expected


def test_an_address_is_not_taken_for_a_folder(cli):
    for arguments in ["predict", "run"], ["train", "demo"]:
        status, _, err = cli(*arguments, "--out", "s3://bucket/classes.csv")
        assert status == 2 and "must be a local path" in err
    assert not list(Path().iterdir())
