"""What a GRAPH argument on the command line may name."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from torch_geometric.data import Data

from stoker import graph
from stoker.errors import InputError
from stoker.formats.manifest import FILE_NAME
from stoker.formats.synthetic import SHAPES, generate

_PLANETOID = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed"}


def load(name: str, root: str | os.PathLike[str]) -> graph.Graph:
    """Return the store at `name`, the demo graph, or one of PyG's Planetoid sets under `root`."""
    if (Path(name) / FILE_NAME).exists():
        return graph.open(name)
    if name.lower() == "demo":
        with TemporaryDirectory() as folder:  # a mapping outlives its file
            generate(SHAPES["demo"], Path(folder, "demo"))
            return graph.open(Path(folder, "demo"))
    if name.lower() in _PLANETOID:
        return _planetoid(_PLANETOID[name.lower()], Path(root))
    if not Path(name).exists():
        raise InputError(
            f"there is no graph {name!r}; give the path of a store, or one of demo, "
            f"{', '.join(_PLANETOID)}"
        )
    return graph.open(name)


def _planetoid(name: str, root: Path) -> graph.Graph:
    from torch_geometric.datasets import Planetoid

    try:
        dataset = Planetoid(str(root), name)
    except Exception as error:  # fsspec, aiohttp and pickle each raise their own
        raise InputError(
            f"PyG could not download or read {name} in {root / name} ({error}); give a writable "
            f"--root, and without a network put the files ind.{name.lower()}.* in {name}/raw there"
        ) from error
    return graph.Graph.from_pyg(cast(Data, dataset[0]))
