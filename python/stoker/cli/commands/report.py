from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def report(
    file: Annotated[Path, typer.Argument(help="A recording, or saved nvidia-smi output.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="An .html or .png file.")] = Path(
        "report.html"
    ),
    columns: Annotated[
        str | None, typer.Option(metavar="FIELDS", help="The fields of a log with no header.")
    ] = None,
) -> None:
    """Plot a run in one self-contained page."""
    from stoker.cli.output import stderr
    from stoker.monitor.saved import read_readings
    from stoker.report import check_destination, write_report

    check_destination(out)
    readings = read_readings(file, columns)
    for note in readings.notes:
        stderr.print(f"stoker: {file}: {note}")
    write_report([(file.name, readings)], out)
    stderr.print(f"Wrote {out}")
