"""`stoker gpus`. To start at once, it shows this machine without Rich or NumPy."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from stoker.monitor.document import document_of
from stoker.monitor.live import Sampler, read_once
from stoker.monitor.readings import Snapshot
from stoker.monitor.screen import Screen
from stoker.runtime.errors import InputError

app = typer.Typer()

_DEFAULT_SECONDS = {"--watch": "0.5", "-w": "0.5", "--loop": "5", "-l": "5"}


class _OptionalSeconds(TyperCommand):
    """Lets --watch and -l go without their value, which Typer has no way to say."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        filled = []
        for word, following in zip(args, [*args[1:], "--"], strict=False):
            filled.append("--loop-ms" if word == "-lms" else word)
            if word in _DEFAULT_SECONDS and re.match(r"-[^\d.]", following):
                filled.append(_DEFAULT_SECONDS[word])
        return super().parse_args(ctx, filled)


@app.command(cls=_OptionalSeconds)
def gpus(
    watch: Annotated[
        float | None,
        typer.Option(
            "--watch", "-w", metavar="[SECONDS]", help="Redraw, with sparklines. [default: 0.5]"
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON with gpustat's keys.")
    ] = False,
    ids: Annotated[
        str | None, typer.Option("--id", "-i", help="Only these indices, UUIDs or bus ids.")
    ] = None,
    query: Annotated[
        str | None, typer.Option("--query-gpu", metavar="FIELDS", help="As in nvidia-smi.")
    ] = None,
    format_: Annotated[
        str | None, typer.Option("--format", metavar="csv[,noheader][,nounits]")
    ] = None,
    loop: Annotated[
        float | None,
        typer.Option("--loop", "-l", metavar="[SECONDS]", help="Repeat a query. [default: 5]"),
    ] = None,
    loop_ms: Annotated[float | None, typer.Option(hidden=True)] = None,
    saved: Annotated[
        Path | None, typer.Option("--from", help="Read saved nvidia-smi output or a recording.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="FIELDS", help="The fields of a log with no header.")
    ] = None,
    arguments: Annotated[
        bool,
        typer.Option("--arguments", help="Give processes' arguments in JSON, pipes and files too."),
    ] = False,
) -> None:
    """Show what the GPUs are doing."""
    periods = [watch, loop, None if loop_ms is None else loop_ms / 1000]
    period = next((seconds for seconds in periods if seconds is not None), None)
    if as_json and (query is not None or period is not None):
        raise InputError("--json prints one reading; log with --query-gpu or `stoker record`")
    if saved and period is not None:
        raise InputError("a saved file does not change; plot it with `stoker report FILE`")
    if format_ is not None and query is None:
        raise InputError("--format goes with --query-gpu=FIELDS")
    if columns is not None and saved is None:
        raise InputError("--columns goes with --from FILE")

    def snapshots(*, rates: bool, details: bool = False) -> Iterator[Snapshot]:
        if saved:
            yield _read(saved, columns)
        elif period is None:
            yield read_once(rates=rates, details=details)
        else:
            with Sampler(period, details=details) as sampler:
                yield from (snapshot.require_gpus() for snapshot in sampler)

    def shown(snapshot: Snapshot) -> Snapshot:
        """Arguments can hold secrets, so unasked they go no further than a person's screen."""
        on_screen = sys.stdout.isatty() and not as_json
        return (snapshot if arguments or on_screen else snapshot.without_arguments()).select(ids)

    with suppress(*[KeyboardInterrupt] if period else []):  # which is how a loop is meant to end
        if query is not None:
            from stoker.monitor.query import Query

            table = Query(query, format_ or "csv")
            header = table.header()
            for snapshot in snapshots(rates=table.needs_rates, details=table.needs_details):
                print(*header, *table.rows(snapshot, ids), sep="\n", flush=True)
                header = []
        elif as_json:
            snapshot = next(snapshots(rates=True, details=True))
            print(json.dumps(document_of(shown(snapshot)), indent=2))
        else:
            _show(map(shown, snapshots(rates=False)), watching=bool(period))


def _read(path: Path, columns: str | None) -> Snapshot:
    from stoker.monitor.saved import read_readings

    readings = read_readings(path, columns)
    for note in readings.notes:
        print(f"stoker: {path}: {note}", file=sys.stderr)
    return readings.snapshot.require_gpus()


def _show(snapshots: Iterator[Snapshot], *, watching: bool) -> None:
    terminal = sys.stdout.isatty()
    colour = (terminal or bool(os.environ.get("FORCE_COLOR"))) and not os.environ.get("NO_COLOR")
    screen = Screen(colour=colour, sparklines=watching)
    if not (watching and terminal):
        for snapshot in snapshots:
            lines = screen.draw(snapshot, shutil.get_terminal_size((200, 0)).columns)
            print(*lines, sep="\n", end="\n\n" if watching else "\n", flush=True)
        return
    print("\x1b[?1049h", end="")  # the alternate screen
    try:
        for snapshot in snapshots:
            width, height = shutil.get_terminal_size()
            lines = screen.draw(snapshot, width)
            if len(lines) > height:
                lines[height - 1 :] = [f"({len(lines) - height + 1} more lines; choose with --id)"]
            frame = "\n".join(f"\x1b[2K{line}" for line in lines)
            print(f"\x1b[H{frame}\x1b[J", end="", flush=True)
    finally:
        print("\x1b[?1049l", end="", flush=True)
