"""`stoker predict`."""

from pathlib import Path
from typing import Annotated

import typer

from stoker.cli.lifetime import heavy_imports
from stoker.cli.output import progress, stderr, stdout
from stoker.cli.ranks import relaunch
from stoker.store.parts import is_partition
from stoker.training.settings import Settings

app = typer.Typer()


@app.command()
def predict(
    context: typer.Context,
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder that `train` made.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .parquet or .npy file.")],
    ids: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only the nodes whose ids it lists.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="For a run on times, predict as of this one.")
    ] = None,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Write a column for each class.")
    ] = False,
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Write each node's vector in place of an answer.")
    ] = False,
    fanout: Annotated[
        str | None,
        typer.Option(metavar="N,N,…", help="Sample so many neighbours per hop.  [default: all]"),
    ] = None,
    pairs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For a link run, the pairs to score.")
    ] = None,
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
    devices: Annotated[
        str | None,
        typer.Option(metavar="all|N", help="For a graph in parts.  [default: one a part]"),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="The longest wait for another part's rank.")
    ] = Settings.timeout,
) -> None:
    """Predict the labels of nodes, or recommend new edges, with a run's best model."""
    with heavy_imports():
        from stoker.training import predict as library
        from stoker.training.run.folder import recorded_graph
        from stoker.training.tasks.base import Question

    machine = Settings("", device=device, devices=devices, timeout=timeout)
    if (source := graph or recorded_graph(run)) and is_partition(source):
        relaunch(context, machine, source)
    elif source:
        machine.require("devices", devices in (None, "1"), "left out unless the graph is in parts")
    written = library.predict(
        run,
        Question(embeddings, top, ids, pairs, probabilities, fanout, at),
        out,
        graph=graph,
        root=root,
        device=device,
        timeout=timeout,
        note=stderr.print,
        progress=progress,
    )
    if written:
        stdout.print(written)
