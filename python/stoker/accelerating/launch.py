"""Starts a command so that each Python process in it accelerates itself."""

import os
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from stoker.runtime.errors import InputError

SCRIPTS_PROCESS = "STOKER_RUN_PID"
"""The variable that names the process which owes an account even if it never imports PyG."""

_STARTUP = str(Path(__file__).with_name("startup"))


def variables(layers: bool) -> dict[str, str]:
    """What to add to a process's environment."""
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    return {
        "PYTHONPATH": os.pathsep.join(paths if _STARTUP in paths else [_STARTUP, *paths]),
        "STOKER_RUN": "loaders,layers" if layers else "loaders",
    }


def command_of(target: str, is_module: bool) -> list[str]:
    """What runs a module, a script, or a program such as `torchrun`."""
    unbuffered = getattr(sys.stdout, "write_through", False)  # `torchrun` starts `python -u`.
    python = [sys.executable, *["-u"] * unbuffered]
    if is_module:
        return [*python, "-m", target]
    path = Path(target)
    is_script = (path / "__main__.py").exists() or (path.is_file() and not os.access(path, os.X_OK))
    if not is_script and path.suffix != ".py" and shutil.which(target):
        return [target]
    if not path.exists():
        raise InputError(f"{target} is no script or program; a module needs `stoker run -m NAME`")
    return [*python, "--", target]


def become(command: Sequence[str], layers: bool) -> NoReturn:
    """Replaces this process, so the command's signals, streams and exit status are its own."""
    first = {SCRIPTS_PROCESS: str(os.getpid())} if command[0] == sys.executable else {}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which `exec` keeps.
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), os.environ | variables(layers) | first)
