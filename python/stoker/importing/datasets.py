"""What a GRAPH argument on the command line may name."""

import os
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask

from stoker import graph
from stoker.importing.named import planetoid
from stoker.importing.named.synthetic import SHAPES, generate
from stoker.runtime.errors import InputError
from stoker.store.manifest import FILE_NAME, MASKS

_PLANETOID = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed"}


def load(name: str, root: str | os.PathLike[str], *, download: bool = True) -> graph.Graph:
    """Return the store at `name`, the demo graph, or a Planetoid set, kept under `root` as by PyG.

    Nothing is written without `download`, as befits a `root` that came from someone's run.
    """
    if (Path(name) / FILE_NAME).exists():
        return graph.open(name)
    if name.lower() == "demo":
        with TemporaryDirectory() as folder:  # a mapping outlives its file
            generate(SHAPES["demo"], Path(folder, "demo"))
            return graph.open(Path(folder, "demo"))
    if name.lower() in _PLANETOID:
        return _planetoid(_PLANETOID[name.lower()], Path(root), download)
    if not Path(name).exists():
        raise InputError(
            f"there is no graph {name!r}; give the path of a store, or one of demo, "
            f"{', '.join(_PLANETOID)}"
        )
    return graph.open(name)


def _planetoid(title: str, root: Path, download: bool) -> graph.Graph:
    name, folder = title.lower(), root / title / "raw"
    for path in planetoid.missing_files(name, folder):
        if not download:
            raise InputError(
                f"{path} is missing; give --root, the folder that has {title} or may download it"
            )
        try:
            planetoid.download(path)
        except (OSError, HTTPException) as error:
            raise InputError(
                f"could not download {title} to {folder} ({error}); give a writable --root, and "
                f"without a network put the files ind.{name}.* in {title}/raw there"
            ) from error
    found = planetoid.read(name, folder)
    x, y, edge_index, *splits = map(
        torch.from_numpy, (found.x, found.y, found.edges, *found.splits)
    )
    masks = {key: index_to_mask(nodes, len(y)) for key, nodes in zip(MASKS, splits, strict=True)}
    return graph.Graph.from_pyg(Data(x=x, y=y, edge_index=edge_index, **masks))
