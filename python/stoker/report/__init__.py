"""A run as one self-contained page or picture."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from stoker.errors import InputError
from stoker.formats.atomic import staged_file
from stoker.monitor.history import Readings
from stoker.monitor.text import figure, printable
from stoker.report.plots import device_label, plot


def check_destination(out: Path) -> None:
    if out.suffix.lower() not in (".html", ".png"):
        raise InputError(f"a report's name must end in .html or .png, but is {out.name!r}")


def write_report(runs: Sequence[tuple[str, Readings]], out: Path) -> None:
    check_destination(out)
    plots = plot(runs)
    if out.suffix.lower() == ".png":
        if plots is None:
            raise InputError("there are no readings to plot; an .html report shows the rest")
        with staged_file(out) as draft:
            plots.savefig(draft, format="png", dpi=130)
        return
    picture = io.BytesIO()
    if plots is not None:
        plots.savefig(picture, format="svg")
    page = _template().render(runs=runs, plots=base64.b64encode(picture.getvalue()).decode())
    with staged_file(out) as draft:
        draft.write_text(page, "utf-8")


def _template() -> jinja2.Template:
    def visible(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        autoescape=True, finalize=visible, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"figure": figure, "device_label": device_label}
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
