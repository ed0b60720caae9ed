"""The stages of `make gpu-check`. Each yields rows of the table, and raises if it fails."""

import gc
import importlib
import os
import platform
import re
import shutil
import subprocess
import sys
import unittest
import warnings
from pathlib import Path

import torch
import torch_geometric
from torch.profiler import ProfilerActivity

import test_doctor
from benchmarks.bench_doctor import overhead
from benchmarks.gpu.kernels import profile_rows
from benchmarks.gpu.loader import gather_rows, loader_rows
from benchmarks.gpu.size import FULL, SMALL
from benchmarks.gpu.step import model_rows, pinned_rows, trainer_rows
from benchmarks.table import Row
from oracles.simulator import SIMULATED
from stoker.runtime.gpu import gpu_of
from stoker.sampling.backends.self_check import why_not_sample_on

HERE = Path(__file__).parent
FALLBACKS = "Stoker samples on the CPU|Stoker's layers use|.* runs eagerly, because"


def run(name, small, out):
    """The rows of the stage of that name. A small run is held to no target."""
    gc.collect()
    torch.cuda.empty_cache()
    warnings.filterwarnings("error", FALLBACKS)
    for row in globals()[name](SMALL if small else FULL, out):
        yield Row(row.measure, row.result) if small else row


def device(size, out):
    if reason := why_not_sample_on(gpu_of("cuda")):
        raise RuntimeError(reason)
    yield Row("GPU", f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}")
    versions = f"torch {torch.__version__}, PyG {torch_geometric.__version__}"
    yield Row("Software", f"{versions}, Python {platform.python_version()}")
    size.store()
    caveat = "" if size is FULL else ", so no time below means anything"
    yield Row("Graph", f"{size.scale:g} × the shape of ogbn-products{caveat}")


def sage(size, out):
    yield from model_rows("SAGE", size)


def gat(size, out):
    yield from model_rows("GAT", size)


def pinned(size, out):
    yield from pinned_rows(size)


def train(size, out):
    yield from trainer_rows(size)


def loader(size, out):
    yield from loader_rows(size)
    yield from gather_rows(size)


def profile(size, out):
    """The simulated GPU reports no kernels, so the host's operators stand in for them."""
    activity = ProfilerActivity.CPU if SIMULATED else ProfilerActivity.CUDA
    yield from profile_rows(size, out / "kernels.md", activity)


def tests(size, out):
    names = sorted({path.stem for path in HERE.glob("test_*.py")} - {"test_doctor"})
    yield from run_tests(["test_tables"] if size is SMALL else names, size)


def sanitizer(size, out):
    """Only Stoker's kernels, with an allocation for each tensor, so that overruns show."""
    tool = "compute-sanitizer", "--error-exitcode=1", "--kernel-name=kns=stoker"
    prefix = () if SIMULATED else (*tool, "--report-api-errors=no")
    if prefix and not shutil.which(prefix[0]):
        raise RuntimeError(f"{prefix[0]} is not on PATH")
    chosen = "Kernels.test_gathers" if size is SMALL else "Kernels"
    command = sys.executable, "-m", "unittest", "discover", "-v", "-s", HERE, "-k", chosen
    log = out / "log.txt"
    start = log.stat().st_size
    variables = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    if subprocess.call([*prefix, *command], env=variables):
        raise RuntimeError("a test failed, or the sanitizer made a report")
    ran = re.search(rb"^Ran ([1-9]\d*) test", log.read_bytes()[start:], re.MULTILINE)
    if not ran:
        raise RuntimeError(f"no test is named {chosen}")
    yield Row("Sanitizer", f"{int(ran[1])} ran" + ("" if prefix else ", but not under it"))


def doctor(size, out):
    if size is SMALL:
        yield from overhead("cuda", width=8, batch_size=8, rounds=2)
    else:
        yield from overhead("cuda", width=2048, batch_size=1024, rounds=30)
        torch.cuda.empty_cache()  # The doctor would report this process as crowding its scripts.
        for fault, blamed, saved in test_doctor.shares():
            yield Row(f"Doctor, {fault}", f"blamed for {blamed:.0%}; its fix saves {saved:.0%}")
    yield from run_tests(["test_doctor"], size)


def run_tests(modules, size):
    """A small run takes one test of each, since `make test-simulated` runs them all."""
    failed = []
    for module in modules:
        classes = unittest.TestLoader().loadTestsFromModule(importlib.import_module(module))
        cases = [case for of_a_class in classes for case in of_a_class]
        suite = unittest.TestSuite(cases[:1] if size is SMALL else cases)
        result = unittest.TextTestRunner(verbosity=2).run(suite)
        passed = result.wasSuccessful() and result.testsRun > 0
        failed += [] if passed else [module]
        counts = f"{result.testsRun - len(result.skipped)} ran"
        counts += f", {len(result.failures + result.errors)} failures"
        skips = "".join(f"; skipped: {why}" for why in sorted({why for _, why in result.skipped}))
        yield Row(module, counts + skips, "all pass", passed)
    if failed:
        raise RuntimeError(f"tests failed in {', '.join(failed)}")
