"""`stoker generate`."""

from pathlib import Path
from typing import Annotated

import typer

from stoker.cli.output import progress
from stoker.cli.summary import print_summary
from stoker.runtime.errors import InputError

app = typer.Typer()


@app.command()
def generate(
    shape: Annotated[str, typer.Argument(metavar="SHAPE", help="products, papers100m or demo.")],
    out: Annotated[Path, typer.Option(metavar="STORE", help="The store to write.")],
    scale: Annotated[float, typer.Option(help="Multiplies the numbers of nodes and edges.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Picks the graph.")] = 0,
    dtype: Annotated[
        str, typer.Option(help="How to store features: float32, float16, bfloat16 or int8.")
    ] = "float32",
    force: Annotated[bool, typer.Option("--force", help="Replace a store at --out.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Write a synthetic graph with the sizes of a public benchmark."""
    from stoker.importing.named import synthetic

    if shape.lower() not in synthetic.SHAPES:
        raise InputError(f"there is no shape {shape!r}; choose from {', '.join(synthetic.SHAPES)}")
    sizes = synthetic.SHAPES[shape.lower()].scaled(scale)
    synthetic.generate(sizes, out, seed=seed, dtype=dtype, replace=force, progress=progress)
    print_summary(out, as_json=as_json)
