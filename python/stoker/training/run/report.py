"""A finished run as one self-contained page."""

import base64
import io
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stoker.monitor.text import printable
from stoker.training.labels.base import Labels, Rows
from stoker.training.metrics import Scorecard
from stoker.training.run.curves import plot_curves
from stoker.training.run.history import History
from stoker.training.run.record import Record
from stoker.training.settings import OF_THE_MACHINE

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Report:
    record: Record
    history: History
    scorecard: Scorecard
    summary: dict[str, Any]
    """As in the run's metrics.json."""
    headline: str
    baseline_is: str
    labels: Labels | None
    judged: dict[str, Rows]
    """The truth and the answers that the labels plot, by split."""

    def page(self, curves: bytes) -> str:
        """`curves` is the picture of `draw_curves`."""
        import jinja2

        environment = jinja2.Environment(
            autoescape=True,
            finalize=lambda value: printable(value) if type(value) is str else value,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        environment.filters["base64"] = lambda picture: base64.b64encode(picture).decode()
        template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
        split = "test" if self.judged.get("test") else "val"
        settings = asdict(self.record.settings).items()
        return template.render(
            report=self,
            curves=curves,
            split=split,
            answers=self._draw_answers(self.judged.get(split)),
            flags={
                name.replace("_", "-"): ",".join(map(str, value)) if name == "fanout" else value
                for name, value in settings
                if value is not None and name not in ("graph", "root", *OF_THE_MACHINE)
            },
        )

    def _draw_answers(self, rows: Rows | None) -> bytes | None:
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        if not (self.labels and rows):
            return None
        with rc_context({"text.parse_math": False}):  # Names are not formulas, whatever they hold.
            figure = Figure(figsize=(10, 5))
            figure.subplots_adjust(0.16, 0.24, 0.98, 0.93, 0.3)
            self.labels.plot(figure, rows)
            return _png(figure)


def draw_curves(history: History) -> bytes:
    return _png(plot_curves(history))


def _png(figure: "Figure") -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
