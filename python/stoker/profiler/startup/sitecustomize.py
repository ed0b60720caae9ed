"""Python runs this at start-up in each process that `stoker doctor` watches.

It starts the agent once the script has imported torch, and not before: scripts set environment
variables first. It may run under a Python in which Stoker is not installed.
"""

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

_HERE = Path(__file__).parent


def _import_stoker() -> Any:
    """The script's own or, if it has none, the doctor's."""
    if importlib.util.find_spec("stoker") is None:
        spec = importlib.machinery.PathFinder.find_spec("stoker", [str(_HERE.parents[2])])
        assert spec is not None and spec.loader is not None
        sys.modules["stoker"] = importlib.util.module_from_spec(spec)
        vars(sys.modules["stoker"])["_lent"] = True
        spec.loader.exec_module(sys.modules["stoker"])
        native = importlib.import_module("stoker._native")
        native.__path__ = [*native.__path__, os.environ["STOKER_DOCTOR_NATIVE"]]
    return importlib.import_module("stoker")


def _start_watching() -> None:
    _import_stoker()
    from stoker.profiler.agent import Watcher

    steps = os.environ.get("STOKER_DOCTOR_STEPS")
    Watcher(Path(os.environ["STOKER_DOCTOR_FOLDER"]), int(steps) if steps else None)


def _join_the_trial() -> Any:
    """Returns what starts its agent. A process that cannot guard the user's files must not run."""
    try:
        _import_stoker()
        return importlib.import_module("stoker.doctor.trying.joining").join()
    except Exception as error:
        print(f"stoker: {sys.executable} cannot take part: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)


class _AfterTorch:
    """An import finder that finds nothing itself, and adds a last act to torch's loader."""

    def __init__(self, start_agent: Any) -> None:
        self.start_agent, self.searching = start_agent, False

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> Any:
        if name != "torch" or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            try:
                self.start_agent()
            except Exception as error:
                print(f"stoker: cannot time this process's steps: {error!r}", file=sys.stderr)

        spec.loader.exec_module = exec_module
        return spec


def _run_the_hidden_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


if "STOKER_DOCTOR_FOLDER" in os.environ:
    _is_a_trial = "STOKER_DOCTOR_TRIAL" in os.environ
    sys.meta_path.insert(0, _AfterTorch(_join_the_trial() if _is_a_trial else _start_watching))
    _run_the_hidden_sitecustomize()
