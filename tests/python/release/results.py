"""What a user gets from a release's files, through documented names only.

Each result is a function of `cli`, which runs a command, and expects those files in the current
folder.
"""

import csv
import json
from functools import partial
from pathlib import Path

import numpy as np

import stoker

NODE_RUNS = {"sage": "plain", "gcn": "plain", "gat": "int8", "unscaled": "unscaled"}


def output(cli, *arguments):
    status, out, err = cli(*arguments)
    assert status == 0, err
    return out


def document(cli, *arguments):
    return json.loads(output(cli, *arguments, "--json"))


def rows(path):
    """A CSV file whose last column is a number."""
    with Path(path).open(newline="", encoding="utf-8") as file:
        header, *body = csv.reader(file)
    return [header, *([*row[:-1], float(row[-1])] for row in body)]


def store(name, cli):
    graph = stoker.open(f"{name}.stoker")
    summary = document(cli, "info", f"{name}.stoker", "--verify")
    return {
        "sizes": [graph.num_nodes, graph.num_edges],
        "info": {key: value for key, value in summary.items() if key != "path"},
        "tensors": {
            f"{part._key} {key}": [str(value.dtype), value.tolist()]
            for part in graph.to_pyg().stores
            for key, value in part.items()
            if hasattr(value, "tolist")
        },
    }


def node_predictions(run, cli):
    command = ["predict", run, "--graph", f"{NODE_RUNS[run]}.stoker", "--out"]
    output(cli, *command, "classes.csv")
    output(cli, *command, "embeddings.npy", "--embeddings")
    return {"classes": rows("classes.csv"), "embeddings": np.load("embeddings.npy")[:8].tolist()}


def cora_predictions(cli):
    output(cli, "predict", "cora", "--root", "planetoid", "--out", "classes.npy")
    return np.bincount(np.load("classes.npy")).tolist()


def recommendations(cli):
    output(cli, "predict", "link", "--graph", "typed.stoker", "--top", 3, "--out", "top.csv")
    return rows("top.csv")


def last_reading(cli):
    return document(cli, "gpus", "--from", "recording.csv")["gpus"]


def diagnosis(name, cli):
    found = document(cli, "doctor", name)
    findings = {each["id"]: [each["severity"], each["share"]] for each in found["findings"]}
    return {"findings": findings, "timings": found["timings"]}


RESULTS = {
    **{f"{name}.stoker": partial(store, name) for name in ("plain", "int8", "unscaled", "typed")},
    **{run: partial(node_predictions, run) for run in NODE_RUNS},
    "cora": cora_predictions,
    "link": recommendations,
    "last reading": last_reading,
    **{name: partial(diagnosis, name) for name in ("recording.csv", "profile.json", "doctor.json")},
}
