"""What the GPUs and their host are doing. Nothing here imports torch."""

from typing import Any

from stoker.monitor.document import document_of
from stoker.monitor.live import read_once

__all__ = ["gpus"]


def gpus(*, arguments: bool = False) -> dict[str, Any]:
    """One reading of every GPU: the document of `stoker gpus --json`.

    It takes about 0.2 s, because rates need two looks. A value that a device does not report is
    None. Raises `InputError` where there is no working NVIDIA driver. A process's `full_command`
    holds only its program unless `arguments` is true, because arguments can hold secrets.
    """
    snapshot = read_once(rates=True, details=True)
    return document_of(snapshot if arguments else snapshot.without_arguments())
