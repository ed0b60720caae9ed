"""From a store to its parts, with memory that follows the nodes and never the edges."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from stoker.partitioning import metis
from stoker.partitioning.files import Files
from stoker.partitioning.job import Job, sort_buffer
from stoker.partitioning.lists import Lists
from stoker.partitioning.loads import Loads, training_nodes
from stoker.partitioning.owners import choose_owners
from stoker.partitioning.replicas import Replicator
from stoker.partitioning.report import Report, report
from stoker.partitioning.visits import FANOUT
from stoker.runtime.errors import InputError
from stoker.runtime.progress import Progress, silent
from stoker.store.parts import MAX_PARTS, check_destination, least_bytes, write_parts
from stoker.store.reader import read_store
from stoker.store.writer import require_space

REPLICAS = 0.2


def partition(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    parts: int,
    *,
    replicas: float = REPLICAS,
    fanout: Sequence[int] = FANOUT,
    memory: int | None = None,
    seed: int = 0,
    replace: bool = False,
    progress: Progress = silent,
) -> Report:
    """Write the parts of the store at `path` into the folder `out`.

    Each part also holds others' lists and rows, up to `replicas` times a fair share of each.
    """
    if not 1 <= parts <= MAX_PARTS:
        raise InputError(f"--parts is {parts}, but must be from 1 to {MAX_PARTS}")
    if not 0 <= replicas <= MAX_PARTS:
        raise InputError(f"--replicas is {replicas}, but must be a share from 0, such as 0.2")
    metis.library()
    out = Path(out)
    beside = next(folder for folder in out.resolve().parents if folder.exists())
    with read_store(path) as store:
        store.require_whole("`stoker partition`")
        check_destination(out, replace)
        if not (beside.is_dir() and os.access(beside, os.W_OK)):
            raise InputError(f"cannot write a folder at {out}")
        require_space(beside, least_bytes(store.manifest, parts), "the partition")
        with Files(beside) as files:
            lists = Lists.of_store(store, files)
            if parts > lists.num_nodes:
                raise InputError(
                    f"--parts is {parts}, but the graph has only {lists.num_nodes} nodes"
                )
            job = Job(
                files, np.random.default_rng(seed), sort_buffer(lists, memory), progress=progress
            )
            training = training_nodes(store, lists)
            owners = choose_owners(lists, Loads(store, lists, training, parts), parts, job)
            replicator = Replicator(store, lists, owners, parts, training, replicas, fanout, job)
            write_parts(
                store,
                out,
                parts,
                lists.by_set(owners),
                replicator,
                replace=replace,
                progress=progress,
            )
            return report(lists, owners, training, replicator.chosen, out, job)
