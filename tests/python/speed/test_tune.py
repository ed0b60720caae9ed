import json
import math
import shlex
from dataclasses import replace

import pytest
import torch
from torch_geometric.data import Data

from stoker import Graph
from stoker._native.engine import core
from stoker.speed.knobs import speed_knobs
from stoker.speed.search import Search, Trial
from stoker.speed.tuning import as_command, as_toml
from stoker.training.settings import OF_THE_MACHINE, Settings, read_config

pytestmark = pytest.mark.alone

START = Settings("graph")
KNOBS = [
    lambda _: [{"threads": count} for count in (1, 2, 4)],
    lambda _: [{"prefetch": depth} for depth in (1, 8)],
]


def search(cost, budget=60):
    found = Search(
        lambda settings, limit: Trial(settings, cost(settings)), budget, lambda trial: None
    )
    return found, found.descend(START, KNOBS, confirm=True).settings


def test_a_knob_is_tried_again_once_another_has_moved():
    costs = {(None, 8): 0.8, (2, 8): 0.5}
    _, best = search(lambda settings: costs.get((settings.threads, settings.prefetch), 1))
    assert (best.threads, best.prefetch) == (2, 8)


def test_a_slow_first_reading_does_not_dethrone_the_default():
    readings = iter([2.0])
    _, best = search(lambda settings: next(readings, 1.0) if settings == START else 0.99)
    assert best == START


def test_failed_settings_are_passed_over():
    _, best = search(lambda settings: 1 if settings.threads == 4 else math.inf)
    assert best.threads == 4


def test_the_budget_ends_the_search():
    found, best = search(lambda settings: 1 / (settings.threads or 1), budget=1e-9)
    assert best == START and len(found.trials) == 1 and not found.complete


@pytest.mark.parametrize(
    ("memory", "dtype", "locations"),
    [("80MiB", None, {"host"}), ("30MiB", None, {"disk"}), ("30MiB", "float16", {"host"})],
)
def test_speed_knobs_cannot_change_results_and_keep_to_the_budget(memory, dtype, locations):
    start = replace(START, memory=memory, dtype=dtype)
    graph = Graph.from_pyg(Data(x=torch.empty(10, 1 << 20), edge_index=torch.tensor([[0], [1]])))
    changes = [c for knob in speed_knobs(graph, start, torch.device("cpu")) for c in knob(start)]
    assert {name for change in changes for name in change} <= set(OF_THE_MACHINE)
    assert {replace(start, **change).location for change in changes} == {None, *locations}
    assert all(int(change["cache"][:-3]) <= 15 for change in changes if change.get("cache"))


def test_the_file_gives_back_the_settings(tmp_path):
    settings = replace(START, fanout=(5, -1), lr=1e-5, amp=True, root='é "x"\\\n', batch_size=7)
    (tmp_path / "file").write_text(as_toml(settings), encoding="utf-8")
    assert Settings("graph", **read_config(tmp_path / "file")) == settings


@pytest.fixture
def small(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("stoker.speed.trials._WINDOW_SECONDS", 0.001)
    cli("generate", "demo", "--scale", "0.1", "--out", tmp_path / "graph")
    (tmp_path / "start.toml").write_text("hidden = 16\nlr = 0.03\n")
    flags = "--config", tmp_path / "start.toml", "--out", tmp_path / "tuned.toml", "--device", "cpu"
    return tmp_path / "graph", *flags


def test_by_default_the_tuned_run_has_the_same_result(cli, small, tmp_path):
    status, out, _ = cli("tune", *small, "--json")
    assert status == 0 and json.loads(out)["complete"] and len(json.loads(out)["speed_trials"]) >= 4
    runs = [
        json.loads(
            cli("train", small[0], "--config", tmp_path / name, "--epochs", "2", "--json")[1]
        )
        for name in ("start.toml", "tuned.toml")
    ]
    assert runs[0]["epochs"][1]["loss"] == runs[1]["epochs"][1]["loss"]


def test_a_target_gives_a_table_a_plot_and_settings_that_reach_it(cli, small, tmp_path):
    status, out, _ = cli("tune", *small, "--target-accuracy", "0.5")
    assert status == 0 and all(
        text in out for text in ("To the target", "30,30,30", "dtype int8", ",-1", "labor on")
    )
    assert ("amp on" in out) == core.has_bfloat16_unit()
    assert (tmp_path / "tuned.png").read_bytes().startswith(b"\x89PNG")
    run = json.loads(cli("train", small[0], "--config", tmp_path / "tuned.toml", "--json")[1])
    assert run["val_accuracy"] >= 0.5


def test_the_printed_command_is_the_files_run(cli, small, tmp_path):
    status, out, _ = cli("tune", *small, "--target-accuracy", "auto", "--budget", 5, "--json")
    found = json.loads(out)
    assert status == 0 and 0.2 < found["target_accuracy"] < 1
    typed, filed = (
        json.loads(cli(*words, "--epochs", 1, "--json")[1])["epochs"][0]["loss"]
        for words in (
            shlex.split(found["command"])[1:],
            ["train", small[0], "--config", tmp_path / "tuned.toml"],
        )
    )
    assert typed == filed


def test_the_command_quotes_what_a_shell_would_read():
    settings = Settings("-a $(b)", fanout=(5, -1), labor=True, tf32=False)
    assert as_command(settings) == "stoker train './-a $(b)' --fanout 5,-1 --labor --no-tf32"


def test_a_file_that_cannot_be_written_is_refused_before_the_search(cli, small, tmp_path):
    status, _, error = cli("tune", *small, "--out", tmp_path / "start.toml" / "inside.toml")
    assert status == 2 and "cannot write" in error and " ms" not in error


def test_a_target_out_of_reach_is_said_and_writes_nothing(cli, small, tmp_path):
    status, _, error = cli("tune", *small, "--target-accuracy", "1", "--budget", "0.2")
    assert status == 2 and "no setting reached" in error and not (tmp_path / "tuned.toml").exists()
    assert "a share such as 0.85" in cli("tune", *small, "--target-accuracy", "85")[2]


def test_files_that_the_user_never_named_are_kept(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, flags in (("stoker.toml", []), ("a.png", ["--out=a.toml", "--target-accuracy=0.5"])):
        (tmp_path / name).write_text("mine")
        status, _, error = cli("tune", "demo", *flags)
        assert status == 2 and name in error and (tmp_path / name).read_text() == "mine"


def test_a_graph_of_numbers_without_features_is_tuned_for_speed_only(cli, tmp_path):
    random = torch.Generator().manual_seed(0)
    edges, y = torch.randint(50, (2, 200), generator=random), torch.rand(50, generator=random)
    Graph.from_pyg(Data(edge_index=edges, y=y, num_nodes=50)).save(tmp_path / "graph")
    command = "tune", tmp_path / "graph", "--budget", 0.1, "--out", tmp_path / "fast.toml"
    assert cli(*command)[0] == 0
    status, _, err = cli(*command, "--target-accuracy", 0.9)
    assert status == 2 and "needs classes" in err
