"""A fault on one rank ends all, and each machine says once which rank it was and why."""

import os
import re
import resource
import signal
from unittest import mock

import pytest

import stoker
from oracles.parts import scatter_parts
from oracles.ranks import as_if_under_torchrun
from stoker.cli import main
from stoker.partitioning import partition
from stoker.training.job import watch
from stoker.training.job.faults import Fault, Kind, judge
from stoker.training.loop.trainer import Trainer
from stoker.training.nodes import inference


def fill_the_disk(graph):
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


def cut_the_features_short(graph):
    (file,) = graph.rglob("*-x.npy")
    os.truncate(file, 0)


def die(graph):
    os.kill(os.getpid(), signal.SIGKILL)


FAULTS = {
    "full": (0, fill_the_disk, 2, r"failed: \S+/checkpoint.safetensors: File too large"),
    "cut": (2, cut_the_features_short, 2, r"failed: cannot read \S+/2/part-2/\S+npy: it was cut"),
    "unread": (2, cut_the_features_short, 2, r"failed: .*cut short", "--location", "disk"),
    "killed": (1, die, 1, r"died \(killed.*--resume"),
}


def train_until_a_fault(rank, name, parts, *flags):
    culprit, fault, *_ = FAULTS[name]
    graph, step = parts / str(rank), Trainer.step

    def faulty_step(self, *arguments, **options):
        if rank == culprit:
            fault(graph)
        return step(self, *arguments, **options)

    Trainer.step, watch._SECONDS_TO_ANSWER = faulty_step, 1.5
    main(["train", *map(str, (graph, *flags))])


@pytest.mark.parametrize("name", FAULTS)
def test_each_machine_names_the_rank_and_the_cause_once(name, data, small, tmp_path):
    """The graph is in parts, so exchanges are under way in the background."""
    culprit, _, status, cause, *more = FAULTS[name]
    scatter_parts(stoker.Graph.from_pyg(data), tmp_path, 3)
    flags = tmp_path, *small, *more, "--out", tmp_path / "run"
    statuses, logs = as_if_under_torchrun([0, 0, 1], train_until_a_fault, name, *flags)
    assert {each for each in statuses if each != -signal.SIGKILL} == {status}, logs
    for log in logs:
        (said,) = re.findall("stoker: .*", log)
        assert re.match(rf"stoker: rank {culprit} on \S+ {cause}", said) and "Traceback" not in log
    assert not list(tmp_path.glob("run/.*.partial"))


def predict_on_two_machines(rank, folder, asked, fault):
    """Only the first has the run. Each rank has its own flags, and the first any fault."""
    os.chdir(folder)
    os.environ["TORCHELASTIC_RUN_ID"], watch._SECONDS_TO_ANSWER = "none", 1.5
    exactly = inference.exactly

    def faulty(*arguments):
        if fault and rank == 0:
            fault(None)
        return exactly(*arguments)

    with mock.patch.object(inference, "exactly", faulty):
        main(["predict", "nowhere" if rank else "run", *asked[rank].split(), "--device", "cpu"])


def test_predict_under_torchrun_writes_once_or_says_why_not(train, data, store, tmp_path):
    partition(whole := store(data), tmp_path / "parts", 2)
    train(whole, "--epochs", 1, "--out", tmp_path / "run")
    (tmp_path / "ids.csv").write_text("id\n7\n3\n")

    def launch(first, second, fault=None):
        asked = [f"--out out.csv {each}" for each in (first, second)]
        return as_if_under_torchrun([0, 1], predict_on_two_machines, tmp_path, asked, fault)

    parts = "--graph parts"
    for *asked, message in [
        (parts, "--graph typo", None, "rank 1 on .* there is no graph 'typo'"),
        (parts, f"{parts} --embeddings", None, "--embeddings is False on rank 0 but True on"),
        (f"{parts} --probabilities",) * 2 + (fill_the_disk, "failed: out.csv: File too large$"),
        (parts, parts, die, r"rank 0 on \S+ died .* so all stopped$"),
    ]:
        statuses, logs = launch(*asked)
        (said,) = re.findall("stoker: .*", logs[1])
        assert all(statuses) and re.search(message, said), logs
        assert not (tmp_path / "out.csv").exists()
    for *asked, rows in [("", "", 400), (f"{parts} --ids ids.csv", parts, 2)]:
        statuses, logs = launch(*asked)
        assert statuses == [0, 0] and "Predicting" not in logs[1], logs
        assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + rows


HANG_UP, SILENCE = Fault(Kind.HANG_UP, "closed"), Fault(Kind.SILENCE, "timed out")
TERM, MISTAKE = Fault(Kind.SIGNAL, "SIGTERM"), Fault(Kind.MISTAKE, "no such flag")


@pytest.mark.parametrize(
    ("answers", "start", "status"),
    [
        ({0: MISTAKE, 1: MISTAKE, 2: MISTAKE}, "no such flag", 2),
        ({0: HANG_UP, 1: None, 2: MISTAKE}, "c failed: no such flag", 2),
        ({0: TERM, 1: Fault(Kind.BUG, "KeyError: 1")}, "b failed: KeyError: 1", 1),
        ({0: Fault(Kind.HEARSAY, "b failed"), 1: Fault(Kind.DISK, "full")}, "b failed: full", 2),
        ({0: HANG_UP, 1: TERM, 2: None}, "b was stopped by SIGTERM", 1),
        ({0: TERM, 2: HANG_UP}, "b died", 1),
        ({1: HANG_UP}, "a and c died", 1),
        ({0: HANG_UP, 2: SILENCE}, "c lost contact with b, which was silent for --timeout 5 s", 1),
        ({0: HANG_UP, 1: SILENCE, 2: SILENCE}, "b lost contact with a, which was silent", 1),
        ({0: SILENCE, 1: None, 2: None}, "a lost contact with another rank, which was silent", 1),
    ],
)
def test_the_cause_is_blamed_and_not_its_effects(answers, start, status):
    verdict = judge(answers, "abc", 5)
    assert verdict.message.startswith(start) and verdict.status == status
