"""What the GPUs and their host are doing. Nothing here imports torch."""

from typing import Any

from stoker.monitor.document import document_of
from stoker.monitor.live import read_once

__all__ = ["gpus"]


def gpus() -> dict[str, Any]:
    """One reading of every GPU: the document of `stoker gpus --json`.

    It takes about 0.2 s, because rates need two looks. A value that a device does not report is
    None. Raises `InputError` where there is no working NVIDIA driver.
    """
    return document_of(read_once(rates=True))
