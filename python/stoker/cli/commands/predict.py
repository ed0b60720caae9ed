"""`stoker predict`."""

from pathlib import Path
from typing import Annotated

import typer

from stoker.cli.output import progress, stderr, stdout
from stoker.errors import InputError

app = typer.Typer()


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder from `train --out`.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .parquet or .npy file.")],
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Write the last hidden layer, not classes.")
    ] = False,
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
    """Classify every node with a run's best model, from all its neighbours."""
    from stoker import datasets
    from stoker.formats.atomic import staged_file
    from stoker.training.device import choose_device, explaining_memory
    from stoker.training.inference import infer
    from stoker.training.predictions import Predictions, format_of
    from stoker.training.run import Run
    from stoker.training.task import build_model, load_weights, with_features_only

    kind = format_of(out)
    settings, shape = Run(run).read_settings()
    layers = len(settings.fanout) - embeddings
    if layers == 0:
        raise InputError("the model has no hidden layer; train with two fanouts or more to get one")
    chosen, where = choose_device(device)
    model = build_model(settings, shape).to(chosen)
    load_weights(model, Run(run).read_checkpoint().best_weights)
    data = with_features_only(datasets.load(graph or settings.graph, root or settings.root))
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
