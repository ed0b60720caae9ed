"""A contest, as lines of text and as JSON."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from stoker.doctor.trying.contest import LEAST_SPEEDUP, Contest, Entrant
from stoker.doctor.trying.fixes import Fix
from stoker.monitor.text import printable
from stoker.runtime.errors import InputError


def preface(time_limit: float) -> str:
    return (
        "This starts the script several times: as it is, and under each fix that suits it. Each "
        "run is stopped after some steps, before the end of training, and all end within "
        f"{time_limit:g} s (--time-limit).\n"
        "Your files are safe from what it writes through Python's open or torch.save. What it does "
        "through other programs, other native libraries or a server happens in every run."
    )


def require_a_timing(contest: Contest) -> None:
    if not contest.baseline.runs:
        raise InputError(f"the script has not been timed: {contest.stopped}")
    first = contest.baseline.runs[0]
    if first.failure and not any(entrant.times for entrant in contest.entrants):
        said = "".join(f"\n  {printable(line)}" for line in first.output.splitlines())
        raise InputError(
            f"the script cannot be timed as it is: {first.failure}"
            + f". Its last lines were:{said}" * bool(said)
        )


def table(contest: Contest) -> tuple[list[str], list[list[str]]]:
    """Its heads and rows."""
    rows = []
    for entrant in (contest.baseline, *contest.entrants):
        seconds, speedup = entrant.seconds, contest.speedup(entrant)
        is_fix = entrant is not contest.baseline
        rows.append(
            [
                entrant.fix.title + " *" * bool(contest.numbers(entrant)),
                _duration(seconds) if seconds else "",
                f"±{entrant.noise:.0%}" if seconds else "",
                str(len(entrant.runs)),
                f"{entrant.startup:.1f} s" if entrant.startup else "",
                f"{speedup:.2f}×" if speedup and is_fix else "",
                contest.verdict(entrant) if is_fix or entrant.failed else "",
            ]
        )
    return ["", f"A {contest.unit}", "Noise", "Runs", "Start-up", "Speed-up", ""], rows


def remarks(contest: Contest) -> Iterator[str]:
    for entrant in contest.entrants:
        if numbers := contest.numbers(entrant):
            yield f"* Changes the numbers, {entrant.fix.title}: {numbers}."
    for entrant in (contest.baseline, *contest.entrants):
        if run := entrant.failed:
            last = run.output.rpartition("\n")[2].strip()
            yield f"Failed, {entrant.fix.title}: {run.failure}." + f" It said: {last}" * bool(last)
    yield from notes(contest)


def notes(contest: Contest) -> Iterator[str]:
    runs = [run for entrant in (contest.baseline, *contest.entrants) for run in entrant.runs]
    if ended := [run.record.profile.steps for run in runs if run.ended and not run.failure]:
        yield f"The script came to its own end in {len(ended)} runs, after {max(ended):,} steps."
    if not contest.repeats:
        yield "Its first losses differ from run to run, so a fix may change them unmarked."
    if contest.stopped:
        yield f"Not every run was made: {contest.stopped}."


def conclusion(contest: Contest, command: Sequence[str]) -> Iterator[str]:
    """Commands are indented."""
    if contest.baseline.failed and not contest.baseline.runs[0].failure:
        yield "The script failed when it was run again as it is, so nothing can be compared."
        return
    leads = [e for e in contest.entrants if contest.verdict(e) in ("unconfirmed", "runs")]
    if chosen := contest.choice():
        yield f"To keep the {contest.speedup(chosen):.2f}× of {chosen.fix.title}:"
    elif leads:
        chosen = min(leads, key=lambda entrant: entrant.seconds or 0)
        if contest.baseline.failed:
            yield f"The script fails as it is, but runs with {chosen.fix.title}:"
        else:
            yield f"Nothing is confirmed. The fastest was {chosen.fix.title}:"
    else:
        if not contest.stopped and not contest.baseline.failed:
            yield f"Nothing to recommend: no fix gains {LEAST_SPEEDUP - 1:.0%} beyond the noise."
        return
    yield from (f"  {line}" for line in _how_to_keep(contest, chosen.fix, command))


def document(contest: Contest, command: Sequence[str]) -> dict[str, Any]:
    """It may be passed around, so it has neither the script's arguments nor its output."""
    kept = 2 if command[1:] and command[1].endswith(".py") else 1
    shown = [*command[:kept], *["ARGS"] * (len(command) > kept)]

    def measured(entrant: Entrant) -> dict[str, Any]:
        return {
            "seconds": entrant.seconds,
            "noise": entrant.noise,
            "runs": len(entrant.runs),
            "startup_seconds": entrant.startup,
            "failure": entrant.failed and entrant.failed.failure,
        }

    chosen = contest.choice()
    return {
        "unit": contest.unit,
        "baseline": measured(contest.baseline),
        "trials": [
            {
                "fix": entrant.fix.id,
                "speedup": contest.speedup(entrant),
                "verdict": contest.verdict(entrant),
                **measured(entrant),
                "changes_numbers": contest.numbers(entrant) or None,
                "keep": _how_to_keep(contest, entrant.fix, shown),
            }
            for entrant in contest.entrants
        ],
        "recommended": chosen and chosen.fix.id,
        "notes": list(notes(contest)),
    }


def _how_to_keep(contest: Contest, fix: Fix, command: Sequence[str]) -> list[str]:
    lines, words = list(fix.edits), list(command)
    if fix.accelerate is not None:
        if not contest.baseline.runs[0].record.habits.has_stoker:
            lines.append("Install Stoker for the script's Python.")
        if (
            _is_our_python(words[0])
            and words[1:]
            and (words[1] == "-m" or words[1].endswith(".py"))
        ):
            del words[0]
        words = ["stoker", "run", *["--no-layers"] * (not fix.accelerate["layers"]), *words]
    if fix.accelerate is not None or fix.variables:
        variables = [f"{name}={shlex.quote(value)}" for name, value in fix.variables.items()]
        lines.append(" ".join([*variables, shlex.join(words)]))
    return lines


def _is_our_python(program: str) -> bool:
    """Without following links, which lead from every environment to the same one."""
    folder, name = os.path.split(os.path.abspath(shutil.which(program) or program))  # noqa: PTH100
    return name.startswith("python") and folder == os.path.dirname(sys.executable)  # noqa: PTH120


def _duration(seconds: float) -> str:
    value, unit = (
        (seconds, "s")
        if seconds >= 1
        else (seconds * 1e3, "ms")
        if seconds >= 1e-3
        else (seconds * 1e6, "µs")
    )
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"
