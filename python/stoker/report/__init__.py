"""A run, or two to compare, as one self-contained page or picture."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stoker.doctor.evidence import Evidence
from stoker.doctor.files import save_run
from stoker.doctor.overview import checks
from stoker.doctor.rules import diagnose
from stoker.monitor.text import figure, printable
from stoker.profiler.breakdown import LABELS, detail_lines, stages_of
from stoker.report.comparison import compare
from stoker.runtime.atomic import check_destination, staged_file
from stoker.runtime.errors import InputError

REPORTS = (".html", ".png")
EXPORTS = (".json", *REPORTS)


def export(evidence: Evidence, out: Path) -> None:
    """The run itself for .json, and otherwise its report."""
    check_destination(out, EXPORTS)
    if out.suffix.lower() == ".json":
        save_run(evidence, out)
    else:
        write_report([(out.stem, evidence)], out)


def write_report(runs: Sequence[tuple[str, Evidence]], out: Path) -> None:
    from stoker.report.plots import plot  # Matplotlib takes a second to import

    plots = plot(runs)
    if out.suffix.lower() == ".png":
        if plots is None:
            raise InputError("there is nothing to plot; an .html report shows the rest")
        with staged_file(out) as draft:
            plots.savefig(draft, format="png", dpi=130)
        return
    picture = io.BytesIO()
    if plots is not None:
        plots.savefig(picture, format="svg")
    page = _render(
        runs=runs,
        comparison=compare(runs[0][1], runs[1][1]) if len(runs) == 2 else [],
        plots=base64.b64encode(picture.getvalue()).decode(),
    )
    with staged_file(out) as draft:
        draft.write_text(page, "utf-8")


def _render(**content: Any) -> str:
    import jinja2

    def visible(value: Any) -> Any:
        return printable(value) if type(value) is str else value

    environment = jinja2.Environment(
        autoescape=True, finalize=visible, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    functions = (checks, detail_lines, diagnose, figure, stages_of)
    environment.filters |= {function.__name__: function for function in functions}
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(labels=LABELS, **content)
