"""`stoker reorder`."""

from pathlib import Path
from typing import Annotated

import typer

from stoker.cli.fanout import parse_fanout
from stoker.cli.output import progress
from stoker.cli.summary import print_summary
from stoker.runtime.memory import parse_size

app = typer.Typer()


@app.command()
def reorder(
    store: Annotated[Path, typer.Argument(metavar="STORE", help="The store's folder.")],
    fanout: Annotated[
        str, typer.Option(metavar="N,N,…", help="That of the training, to choose the order by.")
    ] = "15,10,5",
    memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The memory to stay within.  [default: what is free]"),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Delete the copy instead.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Add a copy of the features that is quicker to read from disk. No id or batch changes."""
    from stoker.partitioning import ordering
    from stoker.store.ordered import remove_order

    if remove:
        remove_order(store)
    else:
        room = None if memory is None else parse_size(memory, "--memory")
        ordering.reorder(store, fanout=parse_fanout(fanout), memory=room, progress=progress)
    print_summary(store, as_json=as_json)
