"""The graphs that benchmarks share, as plain .npy files that every environment can read.

They are made once and kept under build/workloads, or under $STOKER_WORKLOADS.
"""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.peers import ROOT

Arrays = dict[str, NDArray[Any]]

FOLDER = Path(os.environ.get("STOKER_WORKLOADS", ROOT / "build" / "workloads"))
REAL_GRAPHS = Path(os.environ.get("STOKER_TEST_DATA", ROOT.parent / "shared")) / "graphs"

FANOUTS, BATCH_SIZE = [15, 10, 5], 1024


def store(shape: str, scale: float = 1, dtype: str = "float32") -> Path:
    """A generated store."""
    from stoker.importing.named.synthetic import SHAPES, generate

    path = FOLDER / f"{shape}-{scale:g}{'' if dtype == 'float32' else '-' + dtype}.stoker"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        generate(SHAPES[shape].scaled(scale), path, dtype=dtype)
    return path


def products(scale: float = 1) -> Path:
    """A folder of x, y, train and val (node ids) and edge_index, sorted by destination."""
    return _arrays_of(store("products", scale))


def facebook_pages() -> tuple[Path, Path] | None:
    """The store and the arrays of the real graph, split 60:20:20; None if it is not here."""
    import torch
    from torch_geometric.data import Data
    from torch_geometric.utils import to_undirected

    import stoker

    source, path = REAL_GRAPHS / "facebook-pages", FOLDER / "facebook-pages.stoker"
    if not source.exists():
        return None
    if not path.exists():
        table: dict[str, Any] = {
            "delimiter": ",",
            "skiprows": 1,
            "quotechar": '"',
            "comments": None,
        }
        edges = np.loadtxt(source / "facebook_edges.csv", np.int64, **table)
        kinds = np.loadtxt(
            source / "facebook_target.csv", str, usecols=3, encoding="utf-8", **table
        )
        words = json.loads((source / "facebook_features.json").read_text())
        x = torch.zeros(len(kinds), 1 + max(map(max, words.values())))
        for node, columns in words.items():
            x[int(node), columns] = 1
        y = torch.from_numpy(np.unique(kinds, return_inverse=True)[1])
        data = Data(x, to_undirected(torch.from_numpy(edges.T)), y=y)
        fifth = torch.randperm(len(x), generator=torch.Generator().manual_seed(0)) % 5
        data.train_mask, data.val_mask, data.test_mask = fifth < 3, fifth == 3, fifth == 4
        FOLDER.mkdir(parents=True, exist_ok=True)
        stoker.Graph.from_pyg(data).save(path)
    return path, _arrays_of(path)


def shuffled_edges(folder: Path) -> Path:
    """A folder with the same edge_index in a random order."""

    def make() -> Arrays:
        edges = np.load(folder / "edge_index.npy")
        return {"edge_index": edges.take(np.random.default_rng(0).permutation(edges.shape[1]), 1)}

    return _cached(f"{folder.name}-shuffled", make)


def cnr_2000() -> Path | None:
    """The real web graph, with random features of the products' width; None if it is not here."""
    source = REAL_GRAPHS / "cnr-2000" / "cnr-2000.txt.gz"

    def make() -> Arrays:
        edges = np.loadtxt(source, np.int64)
        nodes, random = int(edges.max()) + 1, np.random.default_rng(0)
        return {
            "x": random.standard_normal((nodes, 100), np.float32),
            "y": random.integers(47, size=nodes),
            "train": np.arange(nodes),
            "edge_index": np.ascontiguousarray(edges[edges[:, 1].argsort(kind="stable")].T),
        }

    return _cached("cnr-2000", make) if source.exists() else None


def timed_products() -> Path:
    """The products' edges at random times, by destination and time, and its training nodes too."""

    def make() -> Arrays:
        folder, random = products(), np.random.default_rng(0)
        edges, seeds = np.load(folder / "edge_index.npy"), np.load(folder / "train.npy")
        year = 365 * 24 * 3600
        times = random.integers(year, size=edges.shape[1])
        times += edges[1] * year  # The sources are in no order, so sorting the times is enough.
        times.sort()
        times %= year
        seed_times = random.integers(year // 2, year, size=len(seeds))
        return {"edge_index": edges, "time": times, "train": seeds, "train_time": seed_times}

    return _cached("products-timed", make)


def college_msg() -> Path | None:
    """The real messages in both directions, and each one's sender just before it, or None."""
    source = REAL_GRAPHS / "college-msg" / "CollegeMsg.txt.gz"

    def make() -> Arrays:
        senders, receivers, sent = np.loadtxt(source, np.int64).T
        edges, times = np.hstack([[senders, receivers], [receivers, senders]]), np.tile(sent, 2)
        order = np.lexsort([times, edges[1]])
        arrays = {"edge_index": edges.take(order, 1), "time": times[order]}
        return arrays | {"train": senders.copy(), "train_time": sent - 1}

    return _cached("college-msg", make) if source.exists() else None


def load(folder: Path | str, name: str) -> Any:
    """An array in a tensor of torch's own, as a script that reads a data set would hold it."""
    import torch

    path = Path(folder) / f"{name}.npy"
    header = np.load(path, mmap_mode="r")
    tensor = torch.empty(header.shape, dtype=getattr(torch, header.dtype.name))
    with path.open("rb") as file:
        file.seek(header.offset)
        file.readinto(tensor.numpy().data)
    return tensor


def _arrays_of(store: Path) -> Path:
    def make() -> Arrays:
        import stoker

        data = stoker.open(store).to_pyg()
        tensors = {split: data[f"{split}_mask"].nonzero().view(-1) for split in ("train", "val")}
        tensors |= {"x": data.x, "y": data.y, "edge_index": data.edge_index}
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    return _cached(f"{store.stem}-arrays", make)


def _cached(name: str, make: Callable[[], Arrays]) -> Path:
    from stoker.runtime.atomic import staged_folder

    folder = FOLDER / name
    if not folder.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with staged_folder(folder) as stage:
            for key, array in make().items():
                np.save(stage.folder / f"{key}.npy", array)
    return folder
