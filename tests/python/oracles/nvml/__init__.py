"""A stand-in for NVIDIA's libnvidia-ml.so.1, which processes find by the ordinary library search.

A script is `key=value` words. `3.key` applies to GPU 3 and a bare key to all; the value `!N` makes
the call return NVML's error N, and `hang` makes it never return. stand_in.cpp has the keys,
and a function's name is one too: `nvmlDeviceGetFanSpeed=!999`.
"""

import hashlib
import os
import subprocess
import sys
from functools import cache
from importlib.metadata import files
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[3]
STOKER = [sys.executable, "-m", "stoker"]


@cache
def library_folder(old: bool) -> Path:
    """Compiles the library against NVIDIA's header. An `old` one lacks all the newer symbols."""
    [header] = [Path(f.locate()) for f in files("nvidia-nvml-dev") or [] if f.name == "nvml.h"]
    sources = [HERE / "stand_in.cpp", HERE / "layouts.cpp"]
    inputs = [*sources, HERE / "script.h", header, ROOT / "src/telemetry/nvml_types.h"]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:12]
    folder = ROOT / "build" / "stand-in-nvml" / f"{digest}-{'old' if old else 'new'}"
    library = folder / "libnvidia-ml.so.1"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f"draft-{os.getpid()}"
        flags = ["-std=c++20", "-O1", "-shared", "-fPIC", f"-DOLD_DRIVER={int(old)}"]
        includes = ["-isystem", str(header.parent), f"-I{ROOT / 'src'}"]
        subprocess.run(["c++", *flags, *includes, *map(str, sources), "-o", draft], check=True)
        draft.rename(library)
    return folder


def environment(script: str = "", *, old: bool = False) -> dict[str, str]:
    return os.environ | {"LD_LIBRARY_PATH": str(library_folder(old)), "STAND_IN_NVML": script}


def stoker(
    *arguments: object, script: str = "", old: bool = False
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*STOKER, *map(str, arguments)],
        env=environment(script, old=old),
        capture_output=True,
        text=True,
        timeout=120,
    )
