"""Turns the files that users have into a store."""

import os
from collections.abc import Callable
from pathlib import Path

from stoker.errors import InputError
from stoker.formats.importing.arrays import names_array
from stoker.formats.importing.edge_list import import_array, import_table
from stoker.formats.importing.matrix_market import import_matrix_market, is_matrix_market
from stoker.formats.importing.ogb import import_ogb
from stoker.formats.importing.request import Request
from stoker.formats.importing.two_types import import_two_types
from stoker.formats.job import Job, start_job
from stoker.formats.manifest import Manifest
from stoker.formats.progress import Progress, silent
from stoker.formats.tables.lines import first_bytes
from stoker.formats.writer import StoreWriter, feature_bytes, write_store

__all__ = ["Request", "import_graph"]

MIN_MEMORY = 512 << 20


def import_graph(
    request: Request,
    out: str | os.PathLike[str],
    *,
    memory: int,
    replace: bool = False,
    progress: Progress = silent,
    note: Callable[[str], None] = lambda message: None,
) -> None:
    """Write the store `out`. `note` is told everything that was assumed or left out."""
    if memory < MIN_MEMORY:
        raise InputError(f"--memory must be at least {MIN_MEMORY >> 20}MiB")
    feature_bytes(1, request.dtype or "float32")
    importer = _importer_for(request.edges)
    if importer is import_table and (request.source_type, request.target_type) != (None, None):
        importer = import_two_types
    else:
        reason = "it is for an edge table with --source-type and --target-type"
        request.refuse(reason, "source_type", "target_type", "relation", "nodes_type")
    with (
        write_store(out, replace=replace) as store,
        start_job(store.scratch, memory, progress, note) as job,
    ):
        store.describe(importer(job, store, request))


def _importer_for(source: str) -> Callable[[Job, StoreWriter, Request], Manifest]:
    path = Path(source)
    if names_array(source):
        return import_array
    if path.is_dir():
        return import_ogb
    if first_bytes(path).startswith(b"PK\x03\x04"):
        raise InputError(f"{path} is a zip archive or a workbook; unzip it, or save it as CSV")
    return import_matrix_market if is_matrix_market(path) else import_table
