"""Python runs this at start-up in each process under `stoker run`, even one that has no Stoker."""

import os
import sys
from importlib import import_module
from importlib.machinery import PathFinder

if parts := os.environ.get("STOKER_RUN"):
    try:
        from stoker.accelerating import accelerate
    except ImportError:
        print(f"stoker: took over nothing in {sys.executable}, which lacks it", file=sys.stderr)
    else:
        accelerate(layers="layers" in parts)

# This file hides any other of its name, such as the system's or the doctor's.
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]  # noqa: PTH120
if PathFinder.find_spec("sitecustomize"):
    del sys.modules["sitecustomize"]
    import_module("sitecustomize")
