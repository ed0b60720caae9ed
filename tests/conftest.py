import os
import shutil
import signal
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from stoker.cli import main

SHARED = Path(os.environ.get("STOKER_TEST_DATA", Path(__file__).parents[2] / "shared")).absolute()

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _outside_the_checkout(tmp_path_factory):
    """Commands write to the current folder by default, as `train` does its runs."""
    with chdir(tmp_path_factory.mktemp("current")):
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real graphs and GPU captures, which belong to others and are read in place."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no real data at {SHARED}")
    return SHARED


@pytest.fixture
def cora(shared, tmp_path):
    """A root for Cora that PyG may write in."""
    root = tmp_path / "planetoid"
    shutil.copytree(shared / "graphs/planetoid", root, copy_function=shutil.copyfile)
    for folder in root.glob("**/"):
        folder.chmod(0o700)
    return root


@pytest.fixture
def host_gpu(monkeypatch):
    """Makes `device="cuda"` run the GPU's code on host threads."""
    from oracles.host_gpu import HostGpu

    gpu = HostGpu()
    monkeypatch.setattr("stoker.runtime.gpu._open", lambda index: gpu)
    return gpu


@pytest.fixture
def cli(capsys):
    """Runs `stoker ARGUMENTS` in this process, and gives its status, output and error output."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
