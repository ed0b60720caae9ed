"""Reads a store with json and NumPy alone, as its documentation says that anyone can."""

import json
from itertools import pairwise
from types import SimpleNamespace

import numpy as np


def read(path, node_set=0, edge_set=0):
    """One node set and one edge set. `edges` lists pairs of original ids, in stored order."""
    manifest = json.loads((path / "manifest.json").read_text())
    nodes, edges = manifest["node_sets"][node_set], manifest["edge_sets"][edge_set]

    def load(array):
        return np.load(path / array["file"])

    g = SimpleNamespace(manifest=manifest, class_names=nodes["class_names"])
    for name, array in (nodes["attributes"] | edges["attributes"]).items():
        setattr(g, name, load(array))
    g.ids = load(nodes["ids"]["values"]).tolist() if nodes["ids"] else [*range(nodes["num_nodes"])]
    if nodes["ids"] and nodes["ids"]["offsets"]:
        text = bytes(g.ids)
        g.ids = [text[a:b].decode() for a, b in pairwise(load(nodes["ids"]["offsets"]))]
    g.offsets, g.neighbors = load(edges["offsets"]), load(edges["neighbors"])
    g.targets = np.repeat(np.arange(len(g.offsets) - 1), np.diff(g.offsets))
    if not manifest["heterogeneous"] and len(g.neighbors) < 200_000:
        pairs = zip(g.neighbors.tolist(), g.targets.tolist(), strict=True)
        g.edges = [(g.ids[source], g.ids[target]) for source, target in pairs]
    return g
