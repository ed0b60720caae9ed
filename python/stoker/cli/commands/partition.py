"""`stoker partition`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stoker.cli.fanout import parse_fanout
from stoker.cli.output import print_json, print_table, progress, stderr, stdout
from stoker.runtime.memory import format_size, parse_size

if TYPE_CHECKING:
    from stoker.partitioning.report import Report

app = typer.Typer()


@app.command()
def partition(
    store: Annotated[Path, typer.Argument(metavar="STORE", help="The whole graph.")],
    parts: Annotated[int, typer.Option(metavar="N", help="How many: one for each rank.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write them into.")],
    replicas: Annotated[
        float,
        typer.Option(
            metavar="SHARE",
            help="Room for others' most visited lists and rows, as a share of a part's own.",
        ),
    ] = 0.2,
    fanout: Annotated[
        str, typer.Option(metavar="N,N,…", help="That of the training, to choose the replicas by.")
    ] = "15,10,5",
    memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The memory to stay within.  [default: what is free]"),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Picks the partition.")] = 0,
    force: Annotated[bool, typer.Option("--force", help="Replace a partition at --out.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Split a store into a part for each rank, with even loads and few edges between them."""
    from stoker import partitioning

    report = partitioning.partition(
        store,
        out,
        parts,
        replicas=replicas,
        fanout=parse_fanout(fanout),
        memory=None if memory is None else parse_size(memory, "--memory"),
        seed=seed,
        replace=force,
        progress=progress,
    )
    for warning in report.warnings:
        stderr.print(f"Warning: {warning}.")
    if as_json:
        print_json(asdict(report))
    else:
        _print(report)


def _print(report: "Report") -> None:
    def share(amount: int, total: int) -> str:
        return f"{amount:,} ({amount / total:.1%})" if total else "0"

    stdout.print(
        f"The cut has {report.cut_edges:,} of {report.num_edges:,} edges ({report.cut:.1%}). "
        f"Random parts would cut {report.random_cut:.1%}.\n"
    )
    print_table(
        ("Part", "Edges", "Nodes", "Training nodes", "Replicated edges", "Replicated rows", "Size"),
        [
            (
                str(index),
                share(part.edges, report.num_edges),
                share(part.nodes, report.num_nodes),
                share(part.training_nodes, report.num_training_nodes),
                share(part.replicas.edges, report.num_edges),
                share(part.replicas.rows, report.num_nodes),
                format_size(part.bytes),
            )
            for index, part in enumerate(report.parts)
        ],
    )
    chosen = [part.replicas for part in report.parts]
    if without := sum(each.remote_rows_without_replicas for each in chosen) / len(chosen):
        remote = sum(each.remote_rows for each in chosen) / len(chosen)
        stdout.print(
            f"\nAn estimated {remote:.0%} of a batch's rows come from other ranks "
            f"({without:.0%} without the replicas)."
        )
