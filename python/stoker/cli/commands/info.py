"""`stoker info`."""

from pathlib import Path
from typing import Annotated

import typer

from stoker.cli.summary import print_summary

app = typer.Typer()


@app.command()
def info(
    store: Annotated[Path, typer.Argument(metavar="STORE", help="The store's folder.")],
    verify: Annotated[
        bool, typer.Option("--verify", help="Read all the data and compare its checksums.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Describe a store: counts, degrees, classes, splits and sizes."""
    print_summary(store, as_json=as_json, verify=verify)
