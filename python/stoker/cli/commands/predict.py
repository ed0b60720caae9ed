"""`stoker predict`."""

from pathlib import Path
from typing import Annotated

import typer

from stoker.cli.lifetime import heavy_imports
from stoker.cli.output import progress, stderr, stdout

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
    with heavy_imports():
        from stoker.training import predict as library
        from stoker.training.tasks.base import Question

    written = library.predict(
        run,
        Question(embeddings, top),
        out,
        graph=graph,
        root=root,
        device=device,
        note=stderr.print,
        progress=progress,
    )
    stdout.print(written)
