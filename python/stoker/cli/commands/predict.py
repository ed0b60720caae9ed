"""`stoker predict`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stoker.cli.output import progress, stderr, stdout
from stoker.runtime.errors import InputError

if TYPE_CHECKING:
    from stoker.graph import Graph
    from stoker.training.link.task import LinkShape
    from stoker.training.record import Record
    from stoker.training.run import Run
    from stoker.training.task import Shape

app = typer.Typer()


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `train` made.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .parquet or .npy file.")],
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Write the last hidden layer, not classes.")
    ] = False,
    top: Annotated[
        int | None,
        typer.Option(metavar="K", help="For a link run, targets per source.  [default: 10]"),
    ] = None,
    graph: Annotated[
        str | None,
        typer.Option("--graph", metavar="GRAPH", help="Another graph with the same features."),
    ] = None,
    root: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where cora, citeseer and pubmed are kept.")
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="auto|cpu|cuda[:N]", help="Where to run.")
    ] = "auto",
) -> None:
    """Classify every node, or recommend new edges for it, with a run's best model."""
    from stoker.importing import datasets
    from stoker.training.destinations import local_path, require_unowned
    from stoker.training.link.task import LinkShape
    from stoker.training.predictions import format_of
    from stoker.training.run import Run

    out, opened = local_path(out), Run(run)
    format_of(out)
    require_unowned(out, opened)
    record = opened.read_record()
    settings = record.settings
    settings = replace(settings, graph=graph or settings.graph, root=root or settings.root)
    record = replace(record, settings=settings)
    load = partial(datasets.load, settings.graph, settings.root, download=bool(root))
    if isinstance(record.shape, LinkShape):
        if embeddings:
            raise InputError("--embeddings is for runs that classify nodes; a link run takes --top")
        _recommend(opened, record, record.shape, load, 10 if top is None else top, out, device)
    elif top is not None:
        raise InputError(f"--top needs a run of `stoker train --task link`, but {run} is not one")
    else:
        _classify(opened, record, record.shape, load, embeddings, out, device)


def _classify(
    run: "Run",
    record: "Record",
    shape: "Shape",
    load: Callable[[], "Graph"],
    embeddings: bool,
    out: Path,
    device: str,
) -> None:
    from stoker.runtime.atomic import staged_file
    from stoker.training.checkpoint import load_weights
    from stoker.training.device import choose_device, explaining_memory
    from stoker.training.inference import infer
    from stoker.training.predictions import Predictions, format_of
    from stoker.training.scaling import scaled
    from stoker.training.task import build_model, with_features_only

    settings = record.settings
    layers = len(settings.fanout) - embeddings
    if layers == 0:
        raise InputError("the model has no hidden layer; train with two fanouts or more to get one")
    chosen, where = choose_device(device)
    weights = run.read_weights()
    model = build_model(settings, shape).to(chosen)
    load_weights(model, weights)
    graph = with_features_only(load())
    if (width := graph.nodes.attributes["x"].shape[1]) != shape.num_features:
        raise InputError(
            f"the graph has {width} features, but the model takes {shape.num_features}"
        )
    if record.fingerprint:
        record.fingerprint.require_same_columns(graph, settings.graph)
    # Another graph may call its one node type by another name.
    graph = scaled(graph, dict(zip(graph.node_sets, record.scalings.values(), strict=False)))
    stderr.print(f"Predicting on {where}")
    with staged_file(out) as staged, explaining_memory("free some, or try --device cpu"):
        pieces = infer(model, graph, layers, staged.parent, progress)
        predictions = Predictions(pieces, graph.nodes, shape.class_names, embeddings)
        predictions.write(staged, format_of(out))
    what = "embeddings" if embeddings else "classes"
    stdout.print(f"Wrote the {what} of {graph.num_nodes:,} nodes to {out}")


def _recommend(
    run: "Run",
    record: "Record",
    shape: "LinkShape",
    load: Callable[[], "Graph"],
    top: int,
    out: Path,
    device: str,
) -> None:
    from stoker.runtime.atomic import staged_file
    from stoker.training.device import choose_device, explaining_memory
    from stoker.training.link.recommend import recommend
    from stoker.training.link.task import Links
    from stoker.training.predictions import format_of, write_table
    from stoker.training.scaling import scaled

    if top < 1:
        raise InputError(f"--top is {top}, but must be at least 1")
    if (kind := format_of(out)) == ".npy":
        raise InputError(f"--out is {out}, but recommendations need .csv or .parquet")
    chosen, where = choose_device(device)
    settings, weights, graph = record.settings, run.read_weights(), load()
    links = Links.as_trained(scaled(graph, record.scalings), settings.edge_type, shape)
    if record.fingerprint:
        record.fingerprint.require_same_nodes(graph, settings.graph)
    stderr.print(f"Predicting on {where}")
    remedy = "--top holds the whole graph and all its vectors, so use a --device with more memory"
    with staged_file(out) as staged, explaining_memory(remedy):
        write_table(recommend(links, settings, weights, top, chosen, progress), staged, kind)
    stdout.print(f"Wrote up to {top:,} new targets for each of {links.size[0]:,} nodes to {out}")
