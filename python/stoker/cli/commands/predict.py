"""`stoker predict`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stoker.cli.output import progress, stderr, stdout
from stoker.errors import InputError
from stoker.training.settings import Settings

if TYPE_CHECKING:
    from stoker.training.link.task import LinkShape
    from stoker.training.run import Run

app = typer.Typer()


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder from `train --out`.")],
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
    from stoker import datasets
    from stoker.formats.atomic import staged_file
    from stoker.training.checkpoint import load_weights
    from stoker.training.device import choose_device, explaining_memory
    from stoker.training.inference import infer
    from stoker.training.link.task import LinkShape
    from stoker.training.predictions import Predictions, format_of
    from stoker.training.run import Run
    from stoker.training.task import build_model, with_features_only

    kind = format_of(out)
    settings, shape = Run(run).read_settings()
    settings = replace(settings, graph=graph or settings.graph, root=root or settings.root)
    if isinstance(shape, LinkShape):
        if embeddings:
            raise InputError("--embeddings is for runs that classify nodes; a link run takes --top")
        _recommend(Run(run), settings, shape, 10 if top is None else top, out, device)
        return
    if top is not None:
        raise InputError(f"--top needs a run of `stoker train --task link`, but {run} is not one")
    layers = len(settings.fanout) - embeddings
    if layers == 0:
        raise InputError("the model has no hidden layer; train with two fanouts or more to get one")
    chosen, where = choose_device(device)
    model = build_model(settings, shape).to(chosen)
    load_weights(model, Run(run).read_checkpoint().best_weights)
    data = with_features_only(datasets.load(settings.graph, settings.root))
    if (width := data.nodes.attributes["x"].shape[1]) != shape.num_features:
        raise InputError(
            f"the graph has {width} features, but the model takes {shape.num_features}"
        )
    stderr.print(f"Predicting on {where}")
    with staged_file(out) as staged, explaining_memory("free some, or try --device cpu"):
        pieces = infer(model, data, layers, staged.parent, progress)
        Predictions(pieces, data.nodes, shape.class_names, embeddings).write(staged, kind)
    what = "embeddings" if embeddings else "classes"
    stdout.print(f"Wrote the {what} of {data.num_nodes:,} nodes to {out}")


def _recommend(
    run: "Run", settings: Settings, shape: "LinkShape", top: int, out: Path, device: str
) -> None:
    from stoker import datasets
    from stoker.formats.atomic import staged_file
    from stoker.training.device import choose_device, explaining_memory
    from stoker.training.link.recommend import recommend
    from stoker.training.link.task import Links
    from stoker.training.predictions import format_of, write_table

    if top < 1:
        raise InputError(f"--top is {top}, but must be at least 1")
    if (kind := format_of(out)) == ".npy":
        raise InputError(f"--out is {out}, but recommendations need .csv or .parquet")
    chosen, where = choose_device(device)
    weights = run.read_checkpoint().best_weights
    links = Links(datasets.load(settings.graph, settings.root), settings.edge_type)
    if links.shape != shape:
        raise InputError(
            f"a link run needs the same graph that it was trained on ({shape}), but "
            f"{settings.graph} has {links.shape}"
        )
    stderr.print(f"Predicting on {where}")
    remedy = "--top holds the whole graph and all its vectors, so use a --device with more memory"
    with staged_file(out) as staged, explaining_memory(remedy):
        write_table(recommend(links, settings, weights, top, chosen, progress), staged, kind)
    stdout.print(f"Wrote up to {top:,} new targets for each of {links.size[0]:,} nodes to {out}")
