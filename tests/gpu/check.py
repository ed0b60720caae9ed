"""`make gpu-check`: builds Stoker, tests and times it on the GPU, and prints one table.

It needs no network, and only PyTorch, PyG, nanobind, scikit-build-core and the CUDA toolkit. It
fails on a failed test, a sanitizer report or any fallback to the CPU. A missed speed target shows
in the table only.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "gpu-check"
SECONDS = 470
SLOWEST = "test_doctor.py"

sys.path.insert(0, str(ROOT))
from benchmarks.table import Row, print_table  # noqa: E402

deadline = time.monotonic() + SECONDS
# Each fallback warns with a message that starts with the product's name.
FALLBACKS = ["Stoker samples on the CPU", "Stoker's layers use"]
VARIABLES = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(map(str, (BUILD / "site", ROOT, ROOT / "tests" / "python"))),
    "PYTHONWARNINGS": ",".join(f"error:{start}" for start in FALLBACKS),
}


def run(name, command, most, variables=None):
    """The output, and why the command failed if it did. It is also kept in a log."""
    print(f"{name}…", file=sys.stderr, flush=True)
    log = BUILD / f"{re.sub(r'[^a-z]+', '-', name.lower())}.log"
    limit = max(1, int(min(most, deadline - time.monotonic())))
    with log.open("w") as file:
        status = subprocess.call(
            ["timeout", "--kill-after=2", str(limit), *command],
            cwd=ROOT,
            env=VARIABLES | (variables or {}),
            stdout=file,
            stderr=subprocess.STDOUT,
        )
    output = log.read_text(errors="replace")
    if status == 0:
        return output, ""
    print(output[-3000:], file=sys.stderr)
    cause = f"ran past {limit} s" if status == 124 else f"status {status}"
    return output, f"{cause}; see {log.relative_to(ROOT)}"


def prepare():
    shutil.rmtree(BUILD / "site", ignore_errors=True)
    options = "--no-build-isolation", "--no-deps", "--no-index", f"-Cbuild-dir={BUILD / 'cmake'}"
    install = [sys.executable, "-m", "pip", "install", *options, "--target", BUILD / "site", "."]
    _, problem = run("Build", install, 240)
    yield Row("Build", problem or "built", "builds", not problem)
    if not problem:
        program = (
            "import torch; from stoker.runtime.gpu import gpu_of; "
            "from stoker.sampling.backends.self_check import why_not_sample_on as why; "
            "reason = why(gpu_of('cuda')); assert not reason, reason; "
            "print(torch.cuda.device_count(), '×', torch.cuda.get_device_name())"
        )
        output, problem = run("GPU", [sys.executable, "-c", program], 60)
        yield Row(
            "GPU", output.splitlines()[-1] if output else problem, "runs the kernels", not problem
        )


def tests(name, prefix, selection, most, variables=None):
    discover = "-m", "unittest", "discover", "--start-directory", "tests/gpu", "--verbose"
    output, problem = run(name, [*prefix, sys.executable, *discover, *selection], most, variables)
    count = re.search(r"^Ran ([1-9]\d*) test", output, re.MULTILINE)
    skips = sorted(set(re.findall(r"\.\.\. skipped '(.*)'", output)))
    result = f"{count[1] if count else 'none'} ran" + "".join(f"; skipped: {why}" for why in skips)
    return Row(name, problem or result, "all pass", not problem and bool(count))


def sanitizer():
    tool = shutil.which("compute-sanitizer")
    if tool is None:
        return Row("Sanitizer", "compute-sanitizer is not on PATH", "no report", False)
    # Only Stoker's kernels, with each tensor in an allocation of its own, so that overruns show.
    prefix = tool, "--error-exitcode=1", "--kernel-name=kns=stoker", "--report-api-errors=no"
    return tests(
        "Sanitizer", prefix, ["-k", "Kernels"], 60, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    )


def benchmark(path):
    program = f"import json, benchmarks.{path.stem} as b; print('rows', json.dumps(b.rows()))"
    output, problem = run(f"Benchmark {path.stem}", [sys.executable, "-c", program], 90)
    if problem:
        return [Row(path.stem, problem, "runs", False)], False
    return [
        Row(*row) for row in json.loads(re.findall(r"^rows (.*)", output, re.MULTILINE)[-1])
    ], True


def main():
    BUILD.mkdir(parents=True, exist_ok=True)
    checks, figures, ran = list(prepare()), [], True
    if all(row.met for row in checks):
        # The doctor's tests plant faults in whole scripts. They take longest, so they go last.
        names = [path.name for path in sorted(Path(__file__).parent.glob("test_*.py"))]
        names.remove(SLOWEST)
        checks += [*(tests(name, [], ["--pattern", name], 60) for name in names), sanitizer()]
        # The headline figures come first, in case time runs out.
        paths = sorted((ROOT / "benchmarks").glob("gpu_*.py"))
        for path in sorted(paths, key=lambda path: path.stem not in ("gpu_loader", "gpu_step")):
            rows, finished = benchmark(path)
            figures, ran = figures + rows, ran and finished
        checks.append(tests(SLOWEST, [], ["--pattern", SLOWEST], SECONDS))
    print_table(checks + figures)
    return not (ran and all(row.met for row in checks))


if __name__ == "__main__":
    sys.exit(main())
