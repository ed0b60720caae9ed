"""Real graphs with each kind of label, imported and trained with the default flags.

Name data sets to run only those: tolokers, income, election, humloc, blogcatalog.
"""

import contextlib
import io
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd

from benchmarks.table import Row, print_table
from benchmarks.workloads import REAL_GRAPHS
from stoker import cli
from stoker.training.train import train

Flags = list[Any]

SPLITS = 3
COUNTY_COLUMNS = {
    "income": ["MedianIncome2012"],
    "population": ["R_NET_MIG_2012", "R_birth_2012", "R_death_2012"],
    "education": ["BachelorRate2012"],
    "unemployment": ["Unemployment_rate_2012"],
    "election": ["dem_2012", "gop_2012"],
}


def tolokers(folder: Path, split: int) -> Flags:
    file = REAL_GRAPHS / "tolokers" / "tolokers.npz"
    nodes = "--features", f"{file}:node_features", "--label", f"{file}:node_labels"
    return [f"{file}:edges", *nodes, "--split-index", split, "--undirected"]


def counties(label: str, folder: Path, split: int) -> Flags:
    """The publishers' seven variables, in their own units and with their gaps."""
    source = REAL_GRAPHS / "us-counties"
    borders = pd.read_csv(source / "adjacency.txt.gz", sep="\t", header=None, encoding="latin-1")
    edges = borders[[1, 3]].ffill().astype(int).set_axis(["source", "target"], axis=1)
    nodes = pd.DataFrame(index=pd.Index(edges.source.unique(), name="id"))
    for name, columns in COUNTY_COLUMNS.items():
        table = pd.read_csv(source / f"{name}.csv.gz", index_col=0, thousands=",")
        nodes = nodes.join(table.loc[~table.index.duplicated(), columns])
    left, right = nodes.pop("dem_2012"), nodes.pop("gop_2012")
    nodes.assign(margin=(right - left) / (right + left)).to_csv(folder / "nodes.csv")
    edges[edges.source != edges.target].to_csv(folder / "edges.csv", index=False)
    files = folder / "edges.csv", "--nodes", folder / "nodes.csv"
    return [*files, "--label", label, "--seed", split, "--undirected"]


def humloc(folder: Path, split: int) -> Flags:
    """It has one split, so only the seed differs."""
    source = REAL_GRAPHS / "humloc"
    return [
        *(source / "edge_list.csv.gz", "--edge-features", "2..-1", "--undirected"),
        *("--features", source / "features.csv.gz", "--label", source / "labels.csv.gz"),
        *("--split", source / "split.npz"),
    ]


def blogcatalog(folder: Path, split: int) -> Flags:
    file = REAL_GRAPHS / "blogcatalog" / "blogcatalog.mat"
    labels = "--label", f"{file}:group", "--split", file.with_name(f"split_{split}.npz")
    return [f"{file}:network", "--adjacency", *labels]


class Case(NamedTuple):
    flags: Callable[[Path, int], Flags]
    metric: str
    target: float
    has_features: bool = True


CASES = {
    "tolokers": Case(tolokers, "auroc", 0.82),
    "income": Case(partial(counties, "MedianIncome2012"), "r2", 0.73),
    "election": Case(partial(counties, "margin"), "r2", 0.51),
    # A tenth above logistic regression's 0.187, and above the 0.117 of a vote among neighbours.
    "humloc": Case(humloc, "ap", 0.206),
    "blogcatalog": Case(blogcatalog, "ap", 0.129, has_features=False),
}


def imported(case: Case, folder: Path, split: int) -> Path:
    words = "import", *case.flags(folder, split), "--out", folder / "store"
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
        cli.main(list(map(str, words)))
    return folder / "store"


def rows(name: str) -> Iterator[Row]:
    case = CASES[name]
    models = ["sage", "mlp"] if case.has_features else ["sage"]
    found: dict[str, list[float]] = {model: [] for model in models}
    for split in range(SPLITS):
        with TemporaryDirectory() as folder:
            graph = str(imported(case, Path(folder), split))
            for model in models:
                outcome = train(
                    {"graph": graph, "model": model, "seed": split}, Path(folder, model)
                )
                assert outcome
                found[model].append(outcome.summary["test_metrics"][case.metric])
    for model, values in found.items():
        label = f"{name}, {model}: test {case.metric} over {SPLITS} runs"
        result = f"{(mean := statistics.fmean(values)):.3f} ± {statistics.stdev(values):.3f}"
        judged = model == "sage"
        yield (
            Row(label, result, f"{case.target}", mean >= case.target)
            if judged
            else Row(label, result)
        )


if __name__ == "__main__":
    if REAL_GRAPHS.exists():
        print_table([row for name in sys.argv[1:] or CASES for row in rows(name)])
    else:
        print_table([Row("Kinds of label", f"skipped: not under {REAL_GRAPHS}")])
