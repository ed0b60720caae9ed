"""Installs the peers and runs a module in each one's environment.

PyG's sampler and DGL need different versions of torch, so each has an environment of its own, from
conda-forge. A module that runs there prints one JSON document as its last line.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]

_PACKAGES = {
    "pyg": [
        "pyg-lib=0.4.0=cpu*",
        "pytorch=2.7.1=cpu*",
        "pytorch_geometric",
        "lightning",
        "numpy",
        "scikit-learn",
        "scipy",
    ],
    "dgl": ["dgl=2.3.0=py311h1772aec_0", "pytorch=2.3.1=cpu_mkl*", "torchdata=0.7.1", "numpy<2"],
}

# Much of a stock peer's time is page faults. This gives it huge pages and makes it reuse memory.
TUNED_MALLOC = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("hugetlb=1", "mmap_max=0", f"trim_threshold={16 << 30}", "arena_max=1")
)


def python_of(environment: str) -> Path:
    """The interpreter for "stoker", "pyg" or "dgl"."""
    if environment == "stoker":
        return Path(sys.executable)
    prefix = ROOT / ".peers" / environment
    python = prefix / "bin" / "python"
    installed = {path.name.rsplit("-", 2)[0] for path in prefix.glob("conda-meta/*.json")}
    if not installed >= {re.split("[=<]", package)[0] for package in _PACKAGES[environment]}:
        installer = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        if installer is None:
            sys.exit("The peers come from conda-forge: install micromamba, mamba or conda first.")
        verb = "install" if installed else "create"
        command = [installer, verb, "-y", "-p", str(prefix), "-c", "conda-forge", "python=3.11"]
        subprocess.run([*command, *_PACKAGES[environment]], check=True, stdout=sys.stderr)
    return python


def run(
    environment: str,
    module: str,
    arguments: dict[str, Any],
    *,
    tuned: bool = True,
    prefix: Sequence[str] = (),
) -> Any:
    """Runs `module` in a new process with `arguments` as JSON in `sys.argv[1]`, after `prefix`.

    Stoker always runs as a user gets it, with the stock allocator.
    """
    variables = {**os.environ, "DGLBACKEND": "pytorch", "PYTHONWARNINGS": "ignore"}
    for name in ("GLIBC_TUNABLES", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        variables.pop(name, None)
    if tuned and environment != "stoker":
        variables["GLIBC_TUNABLES"] = TUNED_MALLOC
    command = [*prefix, str(python_of(environment)), "-m", module, json.dumps(arguments)]
    output = subprocess.check_output(command, cwd=ROOT, env=variables, text=True)
    return json.loads(output.splitlines()[-1])
