"""What is tried and concluded, on runs whose true times are known."""

import math
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset

from stoker.doctor.trying import results
from stoker.doctor.trying.changes import CHANGES
from stoker.doctor.trying.contest import Contest
from stoker.doctor.trying.fixes import fixes_for
from stoker.doctor.trying.record import Habits, Record
from stoker.doctor.trying.runner import Run, Stopped
from stoker.profiler.patches import Patches
from stoker.profiler.summary import Loader, Profile, Timing

COMMAND = [sys.executable, "train.py", "--name", "a b"]


def record(seconds=0.1, loader=None, device="cpu", **habits):
    loader = loader or Loader("NeighborLoader", "pyg", waited=1, computed=1)
    timing = Timing(0, 30, {"loader": 1, "forward": 1})
    profile = Profile(timing, 32, loader=loader, threads=2, model_device=device, batch_device="cpu")
    laps = [[step, 100 * step, seconds * step] for step in range(31)]
    return Record(profile, Habits(**{"uses_pyg": True} | habits), laps, [2.0, 1.0])


def held(speedups, noise=lambda: 1, amend=lambda *_: None, runs=math.inf):
    """Fixes together multiply their speed-ups. `amend` may change each run."""
    made = []

    def make_run(fix, *_):
        if len(made) >= runs:
            raise Stopped("the time limit came first")
        speedup = math.prod(speedups.get(part, 1) for part in fix.id.split("+"))
        made.append(Run(record(0.1 / speedup * noise()), seconds=9))
        amend(fix, made[-1])
        return made[-1]

    contest = Contest(make_run, cores=2)
    contest.hold()
    return contest


def verdicts(contest):
    return {entrant.fix.id: contest.verdict(entrant) for entrant in contest.entrants}


def conclusion(contest, command=COMMAND):
    return "\n".join(results.conclusion(contest, command))


def test_winners_are_tried_together_but_rivals_are_not():
    contest = held({"stoker-loaders": 2, "stoker-run": 3, "threads=1": 1.25, "workers=2": 0.5})
    assert verdicts(contest) == {
        "stoker-loaders": "faster",
        "stoker-run": "faster",
        "workers=2": "slower",
        "threads=1": "faster",
        "stoker-run+threads=1": "faster",
    }
    assert conclusion(contest) == (
        "To keep the 3.75× of the winners together:\n"
        "  OMP_NUM_THREADS=1 stoker run train.py --name 'a b'"
    )
    assert "stoker run torchrun train.py" in conclusion(contest, ["torchrun", "train.py"])
    assert results.table(contest)[1][2][:3] == ["Stoker's loaders and layers *", "333 µs", "±0%"]
    assert results.document(contest, COMMAND)["trials"][1]["keep"] == ["stoker run train.py ARGS"]


def test_the_smaller_change_wins_a_tie():
    contest = held({"stoker-loaders": 2, "stoker-run": 2.05})
    assert "stoker run --no-layers train.py" in conclusion(contest)


def test_noise_is_seldom_taken_for_a_gain_and_seldom_hides_one():
    """Each run is off by 8%, one standard deviation, and four fixes have their chance."""
    generator = random.Random(0)

    def choices(speedups):
        contests = (held(speedups, lambda: generator.lognormvariate(0, 0.08)) for _ in range(200))
        return [contest.choice() and contest.choice().fix.id for contest in contests]

    assert choices({}).count(None) >= 196
    assert sum("workers=2" in (id_ or "") for id_ in choices({"workers=2": 1.7})) >= 196


def test_a_cold_first_run_makes_no_winner():
    contest = held({}, iter([5] + [1] * 20).__next__)
    assert set(verdicts(contest).values()) == {"no gain"}
    assert conclusion(contest).startswith("Nothing to recommend")
    contest = held({"workers=2": 2}, iter([5] + [1] * 20).__next__)
    assert contest.speedup(contest.choice()) == pytest.approx(2)


def test_what_a_loader_made_ahead_is_not_counted():
    ahead = replace(record(), laps=[[step, 0, max(0, step - 8)] for step in range(25)])
    assert ahead.unit == "step" and {b.seconds / b.samples for b in ahead.blocks()} == {1}


def test_a_failure_and_other_losses_are_reported():
    def amend(fix, run):
        if fix.id == "stoker-run":
            run.failure, run.output = "it ended with KeyError", "Traceback\nKeyError: 'x'"
        if fix.id == "workers=2":
            run.record.losses[1] += 0.01

    contest = held({"stoker-run": 9, "workers=2": 2}, amend=amend)
    trials = {trial["fix"]: trial for trial in results.document(contest, COMMAND)["trials"]}
    assert (trials["stoker-run"]["verdict"], trials["stoker-run"]["speedup"]) == ("failed", None)
    assert "other losses" in trials["workers=2"]["changes_numbers"]
    assert trials["threads=1"]["changes_numbers"] is None
    assert any(line.endswith("It said: KeyError: 'x'") for line in results.remarks(contest))
    assert "`num_workers=2, persistent_workers=True` to each NeighborLoader" in conclusion(contest)


def test_losses_that_never_repeat_blame_no_fix():
    contest = held({}, amend=lambda _, run: run.record.losses.insert(0, random.random()))
    assert contest.numbers(contest.entrants[-1]) == "" and "differ" in next(results.notes(contest))


def test_without_the_time_to_confirm_nothing_is_recommended():
    contest = held({"stoker-loaders": 3}, runs=3)
    assert list(verdicts(contest).values()) == ["unconfirmed", "no gain", "not tried", "not tried"]
    assert contest.choice() is None and "Nothing is confirmed" in conclusion(contest)


def test_a_script_that_runs_only_once_gets_no_advice():
    failures = iter([None, "it ended with FileExistsError"])

    def amend(fix, run):
        run.failure = next(failures) if fix.id == "none" else None

    assert "nothing can be compared" in conclusion(held({"workers=2": 2}, amend=amend))


def test_a_script_that_lacks_pygs_sampler_is_tried_on_stokers():
    def amend(fix, run):
        if fix.accelerate is None:
            run.failure, run.record.profile.error = "it ended with ImportError", "ImportError"

    contest = held({}, amend=amend)
    results.require_a_timing(contest)
    assert verdicts(contest) == {"stoker-loaders": "runs"} and "stoker run" in conclusion(contest)


@pytest.mark.parametrize(
    ("facts", "ids"),
    [
        ({"accelerated": True, "loader": Loader(kind="stoker")}, ""),
        ({"loader": Loader(kind="stoker", unpacked="it is")}, "stoker-run workers=2"),
        ({"loader": Loader(kind="graphs", iterable=True), "accelerated": True}, ""),
        ({"uses_pyg": False, "loader": Loader(waited=1)}, "workers=8"),
        ({"uses_pyg": False, "loader": Loader(workers=2)}, "workers=4 workers=2 workers=0"),
        ({"uses_pyg": False, "lacks_tf32": True, "unfused": "Adam"}, "workers=2"),
        (
            {"uses_pyg": False, "lacks_tf32": True, "unfused": "Adam", "device": "cuda:0"},
            "workers=2 pin-memory tf32 fused",
        ),
        ({"uses_pyg": False, "system_share": 0.3}, "workers=2 malloc"),
    ],
)
def test_only_the_fixes_that_suit_the_script_are_offered(monkeypatch, facts, ids):
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    offered = [fix.id for fix in fixes_for(record(**facts), cores=2)]
    assert [id_ for id_ in offered if id_ != "threads=1"] == ids.split()


def test_threads_that_the_script_sets_take_an_edit():
    [fix] = fixes_for(record(loader=Loader(kind="stoker"), uses_pyg=False, sets_threads=True), 2)
    assert (fix.variables, fix.changes) == ({}, {"threads": 1})


@pytest.fixture
def change():
    patches = Patches()
    yield lambda name, setting: CHANGES[name](patches, setting)
    patches.undo()


def test_workers_are_changed_but_never_for_a_stream(change):
    stream = type("Stream", (IterableDataset,), {"__iter__": lambda _: iter(range(3))})()
    change("workers", 2)
    loader = DataLoader(range(3))
    assert (loader.num_workers, loader.persistent_workers) == (2, True)
    assert list(DataLoader(stream, batch_size=None)) == [0, 1, 2]


def test_workers_can_be_taken_away(change):
    change("workers", 0)
    loader = DataLoader(range(3), None, num_workers=1, persistent_workers=True, timeout=5)
    assert list(loader) == [0, 1, 2] and loader.num_workers == 0


def test_only_the_scripts_own_number_of_threads_is_changed(monkeypatch, change):
    counts = []
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    change("threads", 3)
    torch.set_num_threads(8)
    with ThreadPoolExecutor() as pool:
        pool.submit(torch.set_num_threads, 1)
    assert counts == [3, 1]


def test_the_changes_for_a_gpu_reach_torch(change):
    for name, setting in {"pin_memory": True, "precision": "high", "fused": True}.items():
        change(name, setting)
    assert DataLoader([0]).pin_memory and torch.get_float32_matmul_precision() == "high"
    assert torch.optim.AdamW(torch.nn.Linear(1, 1).parameters()).defaults["fused"]
