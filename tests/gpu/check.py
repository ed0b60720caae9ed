"""`make gpu-check`: builds Stoker, times and tests it on the GPU, and prints one table.

It needs no network. Each result is saved as it comes, and a stage that fails, crashes or hangs
costs only itself. The check fails on a failed test, a sanitizer report, a fallback to slower code,
or a stage left undone. A missed speed target shows in the table only.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
import traceback
from contextlib import redirect_stdout, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "gpu-check"
PATHS = [str(path) for path in (BUILD / "site", ROOT, ROOT / "tests" / "python")]

sys.path[1:1] = PATHS
from benchmarks.table import Row, print_table  # noqa: E402

SECONDS = 470
# The most seconds that each stage may take of those. All but the build are functions of stages.py.
# The most informative come first, and so all timings precede the profiler, which slows launches.
STAGES = {
    "build": 200,
    "device": 60,
    "sage": 45,
    "gat": 60,
    "pinned": 45,
    "train": 60,
    "loader": 45,
    "profile": 45,
    "tests": 150,
    "sanitizer": 70,
    "doctor": 100,
}
NEEDED = ["build", "device"]


def build(small):
    """A small run takes up what `make build` has compiled."""
    shutil.rmtree(BUILD / "site", ignore_errors=True)
    folder = ROOT / "build" / "python" if small else BUILD / "cmake"
    flags = "--no-build-isolation", "--no-deps", "--no-index", "--no-compile", "--verbose"
    install = sys.executable, "-m", "pip", "install", *flags, f"-Cbuild-dir={folder}"
    subprocess.run([*install, "--target", BUILD / "site", ROOT], check=True)
    importlib.invalidate_caches()


def serve(pipe, options):
    """Answers each stage's name with its rows, and then with why it failed, or an empty string."""
    os.setsid()  # So that whatever a stage starts can be ended with it.
    with (options.out / "log.txt").open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    sys.stdout.reconfigure(line_buffering=True)
    while True:
        name = pipe.recv()
        print(f"==== {name} ====")
        try:
            if name == "build":
                build(options.small)
            else:
                for row in importlib.import_module("stages").run(name, options.small, options.out):
                    pipe.send(row)
            pipe.send("")
        except Exception as error:
            traceback.print_exc()
            pipe.send(f"{type(error).__name__}: {error}".splitlines()[0][:200])


class Worker:
    """A process for one stage after another, since importing torch takes as long as most do."""

    def __init__(self, options):
        self._options = options
        self._process = None

    def run(self, name, seconds, take):
        """Gives each row to `take`, and returns why the stage failed, if it did."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=serve, args=(theirs, self._options))
            self._process.start()
            theirs.close()
        problem = self._listen(name, seconds, take)
        if problem:  # An error on a GPU outlasts the call that caused it.
            self.stop()
        return problem

    def stop(self):
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join(5)
            self._process = None

    def _listen(self, name, seconds, take):
        deadline = time.monotonic() + seconds
        try:
            self._pipe.send(name)
            while self._pipe.poll(max(0, deadline - time.monotonic())):
                if isinstance(message := self._pipe.recv(), str):
                    return message
                take(message)
        except (EOFError, ConnectionError):
            self._process.join(5)
            return f"crashed with status {self._process.exitcode}"
        return f"ran past {seconds:.0f} s"


class Results:
    """What a folder holds, by stage. Stages that are not run again keep their earlier results."""

    def __init__(self, folder):
        self._folder = folder
        saved = folder / "results.json"
        self._stages = json.loads(saved.read_text()) if saved.exists() else {}

    def begin(self, name):
        self._stages[name] = {"problem": "unfinished", "seconds": 0, "rows": []}
        self._current = self._stages[name]
        self._save()

    def add(self, row):
        print(f"  {row.measure}: {row.result}", file=sys.stderr, flush=True)
        self._current["rows"].append(row._asdict())
        self._save()

    def end(self, problem, seconds):
        self._current |= {"problem": problem, "seconds": round(seconds, 1)}
        self._save()

    def print(self):
        done = {name: self._stages[name] for name in STAGES if name in self._stages}
        rows = [Row(**row) for stage in done.values() for row in stage["rows"]]
        for name, stage in done.items():
            result = stage["problem"] or f"{stage['seconds']:.0f} s"
            rows.append(Row(f"Stage {name}", result, "passes", not stage["problem"]))
        print_table(rows)

    def _save(self):
        draft = self._folder / "results.part"
        draft.write_text(json.dumps(self._stages, indent=2))
        draft.replace(self._folder / "results.json")
        with (self._folder / "results.md").open("w") as file, redirect_stdout(file):
            self.print()


def check(options):
    """Whether every stage passed. Stages that are asked for by name may take all the time left."""
    results, worker, passed = Results(options.out), Worker(options), True
    deadline = time.monotonic() + options.seconds
    try:
        for name in [name for name in STAGES if name in NEEDED + (options.stages or [name])]:
            print(f"{name}…", file=sys.stderr, flush=True)
            results.begin(name)
            began = time.monotonic()
            share = options.seconds * (1 if options.stages else STAGES[name] / SECONDS)
            seconds = min(share, deadline - began)
            problem = worker.run(name, seconds, results.add) if seconds > 0 else "no time was left"
            results.end(problem, time.monotonic() - began)
            if problem:
                print(f"  {problem}; see {options.out / 'log.txt'}", file=sys.stderr, flush=True)
                passed = False
                if name in NEEDED:
                    break
    finally:
        worker.stop()
    results.print()
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--out", type=Path, default=BUILD, help="the folder for the results")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the time for all stages")
    parser.add_argument("--small", action="store_true", help="only show that every stage runs")
    options = parser.parse_args()
    if unknown := sorted(set(options.stages) - set(STAGES)):
        parser.error(f"{unknown[0]} is no stage; choose from {', '.join(STAGES)}")
    options.out = options.out.absolute()
    options.out.mkdir(parents=True, exist_ok=True)
    os.chdir(ROOT)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*PATHS, os.getenv("PYTHONPATH")]))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the worker is ended too.
    return not check(options)


if __name__ == "__main__":
    sys.exit(main())
