"""Jobs that a launcher starts, and how they end when a rank or a link fails."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from oracles.ranks import on_ranks
from stoker.cli import main

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
FOR_EVER = ["--epochs", 10**6, "--patience", 10**6]


@contextmanager
def started(*command, **variables):
    with subprocess.Popen(
        list(map(str, command)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"} | variables,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, start):
    lines = []
    for line in process.stderr:
        lines.append(line)
        if line.startswith(start):
            return "".join(lines)
    pytest.fail("".join(lines))


def ranks_of(launcher):
    children = psutil.Process(launcher.pid).children()
    return sorted(children, key=lambda child: child.environ()["RANK"])


def listening(*processes, but=None):
    sockets = [each for process in processes for each in process.net_connections()]
    return {
        each.laddr.ip
        for each in sockets
        if each.status == psutil.CONN_LISTEN and each.laddr.port != but
    }


def shared_memory_files():
    """Less those of LLVM's OpenMP, which conda's torch uses: it leaves one per killed process."""
    return {path for path in Path("/dev/shm").iterdir() if not path.name.startswith("__KMP")}


@pytest.mark.alone
def test_ranks_stay_on_loopback_and_a_killed_one_stops_all_and_leaves_nothing(small, store, data):
    before = shared_memory_files()
    flags = [*small, *FOR_EVER, "--devices", 2, "--layout", "continuous"]
    # A scheduler has set these for a job of one, and the cluster's profile for larger ones.
    cluster = {"RANK": "0", "WORLD_SIZE": "1", "GLOO_SOCKET_IFNAME": "eth0"}
    with started(sys.executable, "-m", "stoker", "train", store(data), *flags, **cluster) as job:
        assert "with 2 ranks" in read_until(job, "Epoch")
        ranks = ranks_of(job)
        assert listening(psutil.Process(job.pid), *ranks) == {"127.0.0.1"}
        ranks[1].kill()
        _, err = job.communicate(timeout=30)
    assert job.returncode == 1
    assert err.count("stoker: ") == 1 and "rank 1 was killed by SIGKILL" in err
    assert "Traceback" not in err
    assert not any(rank.is_running() for rank in ranks)
    assert shared_memory_files() <= before


def test_torchrun_restarts_from_the_checkpoint(small, store, data, tmp_path):
    flags = [store(data), *small, "--epochs", 30, "--patience", 30, "--json", "--out"]
    launcher = [*TORCHRUN, "--standalone", "--local-addr=localhost", "--nproc-per-node=2"]
    with started(
        *launcher, "--max-restarts=1", "-m", "stoker", "train", "--resume", *flags, tmp_path / "a"
    ) as job:
        read_until(job, "Epoch")
        ranks = ranks_of(job)
        torchruns_store = int(ranks[0].environ()["MASTER_PORT"])  # Rank 0 hosts it in torch 2.4.
        assert listening(*ranks, but=torchruns_store) == {"127.0.0.1"}
        ranks[0].kill()
        said = read_until(job, "Resuming after epoch")
        assert said.count("stoker: ") == 1 and "stoker: rank 0 died" in said
        out, err = job.communicate(timeout=120)
    assert job.returncode == 0, err
    assert len(json.loads(out)["epochs"]) == 30
    on_ranks(2, train_undisturbed, *flags, tmp_path / "b")
    restarted, whole = (load_file(tmp_path / run / "model.safetensors") for run in "ab")
    torch.testing.assert_close(restarted, whole, rtol=0, atol=0)


def test_devices_is_not_ignored_where_a_scheduler_starts_one_rank_a_machine(cli, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    status, _, error = cli("train", "demo", "--devices", 4, "--device", "cpu")
    assert status == 2 and "torchrun --nproc-per-node 4" in error


def train_undisturbed(rank, size, *flags):
    with suppress(SystemExit):
        main(["train", *map(str, flags)])


@pytest.fixture
def hosts():
    """The prefixes that run a command on either of two hosts, 10.0.0.1 and .2, joined by `wire`."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("network namespaces need unshare, nsenter and ip")
    with ExitStack() as stack:
        # Each namespace lasts for as long as its `cat` does.
        holder = "unshare", "--net", "--uts", "sh", "-c", "hostname localhost; echo made; exec cat"
        holders = [stack.enter_context(started(*holder)) for _ in range(2)]
        if not all(process.stdout.readline() for process in holders):
            pytest.skip("this user may not make network namespaces")
        on = [["nsenter", "--net", "--uts", f"--target={process.pid}"] for process in holders]
        wire = f"ip link add wire type veth peer name wire netns {holders[1].pid}"
        if subprocess.run([*on[0], *wire.split()], check=False).returncode:
            pytest.skip("this kernel cannot join network namespaces")
        for number, host in enumerate(on, 1):
            setup = (
                f"ip addr add 10.0.0.{number}/24 dev wire; ip link set wire up; ip link set lo up"
            )
            subprocess.run([*host, "sh", "-ec", setup], check=True)
        yield on


def test_two_hosts_train_together_and_both_report_a_cut_link(hosts, small, store, data):
    """As on Debian, each host's own name stands for loopback there."""
    train = ["-m", "stoker", "train", store(data), *small, *FOR_EVER, "--layout", "distributed"]
    launcher = [*TORCHRUN, "--nnodes=2"]
    masters = ["--master-addr=localhost", "--master-addr=10.0.0.1"]
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(
                started(*host, *launcher, master, f"--node-rank={rank}", *train, "--timeout", 5)
            )
            for rank, (host, master) in enumerate(zip(hosts, masters, strict=True))
        ]
        assert "2 ranks on 2 machines" in read_until(jobs[0], "Epoch   2")
        subprocess.run([*hosts[1], "ip", "link", "set", "wire", "down"], check=True)
        cut = time.monotonic()
        for rank, job in enumerate(jobs):
            lost = f"stoker: rank {rank} on localhost lost contact with rank {1 - rank} on"
            read_until(job, lost)
            assert job.wait(timeout=30) != 0
        assert time.monotonic() - cut < 5 + 25


def test_hosts_that_cannot_connect_name_the_interface(hosts, small, store, data):
    train = [sys.executable, "-m", "stoker", "train", store(data), *small, "--timeout", 3]
    job = {"WORLD_SIZE": "2", "MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "29500"}
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(
                started(*host, *train, **job, RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
            )
            for rank, host in enumerate(hosts)
        ]
        for rank in ranks:
            error = rank.communicate(timeout=120)[1]
            assert rank.returncode == 2 and "Traceback" not in error and "died" not in error
            assert "other ranks on lo" in error and "GLOO_SOCKET_IFNAME" in error
