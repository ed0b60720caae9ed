"""Turns the files that users have into a store."""

import dataclasses
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path

from stoker.importing.arrays.files import names_array
from stoker.importing.columns.splits import names_shares
from stoker.importing.columns.times import check_time_format
from stoker.importing.job import Job, start_job
from stoker.importing.readers.lines import first_bytes
from stoker.importing.readers.parts import holds_parts
from stoker.importing.request import Request
from stoker.importing.sources.adjacency import import_adjacency
from stoker.importing.sources.database.tables import import_database, names_database
from stoker.importing.sources.edge_list import import_array, import_table
from stoker.importing.sources.matrix_market import import_matrix_market, is_matrix_market
from stoker.importing.sources.ogb import import_ogb
from stoker.importing.sources.typed import import_typed
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.store.manifest import Manifest
from stoker.store.timeline import with_timelines
from stoker.store.writer import StoreWriter, feature_bytes, write_store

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
    check_time_format(request.time_format)
    importer = _importer_for(request)
    if importer is not import_database:
        request.refuse("it is for a database or a folder of tables", "schema", "until")
    if importer is not import_table:
        request.refuse("it is for a table of edges", "edge_type", "edge_split", "one_type")
        request.refuse("it is for a table of edges", "edge_categorical")
        if importer is not import_database:
            request.refuse("it is for a table of edges or a database", "time")
        if importer is not import_array:
            request.refuse("it is for a table or an array of edges", "edge_features")
    else:
        request = _with_edge_categories(_with_edge_split(request))
        if (request.source_type, request.target_type, request.edge_type) != (None, None, None):
            importer = import_typed
    if importer is not import_typed:
        reason = "it is for an edge table with --source-type and --target-type"
        request.refuse(reason, "source_type", "target_type", "relation", "nodes_type")
    with (
        write_store(out, replace=replace) as store,
        start_job(store.scratch, memory, progress, cache(note)) as job,  # a file may be read twice
    ):
        store.describe(with_timelines(store, importer(job, store, request)))


def _importer_for(request: Request) -> Callable[[Job, StoreWriter, Request], Manifest]:
    path = Path(request.edges)
    if names_database(request.edges):
        return import_database
    if names_array(request.edges):
        return import_adjacency if request.adjacency else import_array
    if holds_parts(path):
        return import_adjacency if request.adjacency else import_table
    if path.is_dir():
        request.refuse("a folder is not a matrix", "adjacency")
        return import_ogb
    if first_bytes(path).startswith(b"PK\x03\x04"):
        raise InputError(f"{path} is a zip archive or a workbook; unzip it, or save it as CSV")
    if is_matrix_market(path):
        return import_matrix_market
    return import_adjacency if request.adjacency else import_table


def _with_edge_categories(request: Request) -> Request:
    if request.nodes or request.edge_categorical is not None:
        return request
    return dataclasses.replace(request, categorical=None, edge_categorical=request.categorical)


def _with_edge_split(request: Request) -> Request:
    """Where the edges are the only table, a column that --split names can only be theirs."""
    split = request.split
    if not split or request.nodes or request.edge_split is not None:
        return request
    if names_shares(split) or names_array(split):
        return request
    return dataclasses.replace(request, split=None, edge_split=split)
