import os
from itertools import chain, count
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def report(
    file: Annotated[
        Path,
        typer.Argument(help="A recording, a saved run, a trace, or saved nvidia-smi output."),
    ],
    after: Annotated[Path | None, typer.Argument(help="A second run, to compare with.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "-o",
            help="An .html or .png file. [default: report.html, or report-2.html if it exists]",
        ),
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="FIELDS", help="The fields of a log with no header.")
    ] = None,
) -> None:
    """Plot a run, or compare two, in one self-contained page."""
    from stoker.cli.output import stderr, stdout
    from stoker.doctor.files import read_evidence
    from stoker.monitor.text import printable
    from stoker.report import REPORTS, write_report
    from stoker.report.comparison import compare
    from stoker.runtime.atomic import check_destination

    files = [file, after] if after else [file]
    out = out or _unused_name()
    check_destination(out, REPORTS, files)
    same_name = after is not None and after.name == file.name
    runs = [(str(one) if same_name else one.name, read_evidence(one, columns)) for one in files]
    for name, evidence in runs:
        for note in evidence.notes:
            stderr.print(printable(f"stoker: {name}: {note}"))
    write_report(runs, out)
    if after:
        for row in [("", "before", "after", ""), *compare(runs[0][1], runs[1][1])]:
            stdout.print("{:32}{:>12}{:>12}  {}".format(*row).rstrip())
    stderr.print(f"Wrote {printable(str(out))}")


def _unused_name() -> Path:
    names = chain(["report.html"], (f"report-{number}.html" for number in count(2)))
    return Path(next(name for name in names if not os.path.lexists(name)))
