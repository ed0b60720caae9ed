"""`stoker train --task link` by time on college-msg, with the default flags and three seeds."""

import contextlib
import io
import statistics
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.table import Row, print_table
from benchmarks.workloads import REAL_GRAPHS
from stoker import cli
from stoker.training.train import train

MESSAGES = REAL_GRAPHS / "college-msg" / "CollegeMsg.txt.gz"
TARGET = 0.90


def rows(folder: Path) -> Iterator[Row]:
    store = str(folder / "store")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
        cli.main(["import", str(MESSAGES), "--time", "2", "--out", store])
    outcome = train({"graph": store, "task": "link", "runs": 3}, folder / "run")
    assert outcome
    runs, epochs = outcome.summary["runs"], outcome.summary["epochs"]
    test, val, baseline = (runs[key]["ap"] for key in ("test_metrics", "val_metrics", "baseline"))
    spread = "{mean:.3f} ± {std:.3f}".format_map
    yield Row("college-msg: test AP", spread(test), f"{TARGET:.2f}", test["mean"] >= TARGET)
    yield Row("college-msg: validation AP", spread(val))
    yield Row("college-msg: test AP of remembering pairs", spread(baseline))
    seconds = statistics.median(epoch["seconds"] for epoch in epochs)
    yield Row(f"college-msg: an epoch, of the first seed's {len(epochs)}", f"{seconds:.1f} s")


if __name__ == "__main__":
    if MESSAGES.exists():
        with TemporaryDirectory() as scratch:
            print_table(rows(Path(scratch)))
    else:
        print_table([Row("Links by time", f"skipped: not under {REAL_GRAPHS}")])
