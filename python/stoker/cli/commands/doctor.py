import os
import shutil
import textwrap
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from stoker.runtime.errors import InputError

if TYPE_CHECKING:
    from stoker.doctor.evidence import Evidence
    from stoker.doctor.finding import Finding
    from stoker.profiler.summary import Timing

app = typer.Typer()

_STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "bold"}
_STANDARD_ERROR = 2
_TIME_LIMIT = 600


class _CommandAfterDashes(TyperCommand):
    """Keeps what follows `--` apart from the files, which Typer would not."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta["command"] = args[at + 1 :]
        return super().parse_args(ctx, args[:at])


@app.command(cls=_CommandAfterDashes)
def doctor(
    context: typer.Context,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE... | -- COMMAND]",
            help="Saved nvidia-smi output, recordings, runs or torch.profiler traces; "
            "or a command to watch. With neither, this machine is checked.",
        ),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Stop a PyTorch script after this many steps.")
    ] = None,
    try_fixes: Annotated[
        bool,
        typer.Option("--try", help="Run the script briefly under each fix, and compare the times."),
    ] = False,
    time_limit: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="SECONDS", help=f"For all runs of --try. By default {_TIME_LIMIT}."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Also save the run (.json) or its report (.html, .png)."),
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="FIELDS", help="The fields of a log with no header.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Say why the GPU is idle, what that costs, and how to fix it."""
    from stoker.cli.output import print_json, stderr
    from stoker.doctor.rules import diagnose

    command: list[str] = context.meta["command"]
    if files and (command or (not files[0].exists() and shutil.which(files[0]))):
        raise InputError(
            "a command goes after `--`, with no files: stoker doctor -- python train.py"
        )
    if steps and not command:
        raise InputError("--steps goes with a command: stoker doctor --steps 50 -- python train.py")
    if try_fixes or time_limit:
        if not (try_fixes and command) or out:
            raise InputError(
                "--try goes with a command and without --out, and --time-limit with --try: "
                "stoker doctor --try --time-limit 300 -- python train.py"
            )
        raise typer.Exit(_try(command, steps, time_limit or _TIME_LIMIT, as_json))
    if out:
        from stoker.report import EXPORTS
        from stoker.runtime.atomic import check_destination

        check_destination(out, EXPORTS, files or _files_named_in(command))

    status = 0
    if command:
        from stoker.doctor.watch import watch

        evidence, status = watch(command, steps, _STANDARD_ERROR if as_json else None)
        subjects = {"": evidence}
    elif files:
        subjects = _read(files, columns)
    else:
        from stoker.doctor.machine import examine

        stderr.print("Checking the machine, and training a tiny network on each GPU...")
        subjects = {"": examine()}
    if out and len(subjects) > 1:
        raise InputError("these files are separate runs; compare them with `stoker report`")

    verdicts = {name: (evidence, diagnose(evidence)) for name, evidence in subjects.items()}
    if as_json:
        print_json(_document(verdicts))
    else:
        for name, (evidence, findings) in verdicts.items():
            _show(name or "stoker doctor" * bool(command), evidence, findings)
    if out:
        from stoker.report import export

        export(subjects[""], out)
    raise typer.Exit(status)


def _try(command: list[str], steps: int | None, time_limit: int, as_json: bool) -> int:
    """Returns the exit status."""
    from stoker.cli.output import print_json, print_table, stderr, stdout
    from stoker.doctor.trying import results
    from stoker.doctor.trying.contest import Contest, allowed_cores
    from stoker.doctor.trying.runner import Runner
    from stoker.monitor.text import printable

    with Runner(command, steps, time_limit, stderr.print) as runner:
        stderr.print(results.preface(time_limit))
        contest = Contest(runner.run, allowed_cores())
        contest.hold()
    if not runner.signal:
        results.require_a_timing(contest)
    if as_json:
        print_json(results.document(contest, command))
    elif contest.baseline.runs:
        stdout.print()
        print_table(*results.table(contest))
        for lines in (list(results.remarks(contest)), list(results.conclusion(contest, command))):
            if lines:
                stdout.print("\n".join(["", *map(printable, lines)]))
    return 128 + runner.signal if runner.signal else 0


def _files_named_in(command: list[str]) -> list[Path]:
    """Such as its `--config=train.json`, which the report must not replace."""
    words = {*command, *(word.partition("=")[2] for word in command)}
    return [Path(word) for word in words if os.path.isfile(word)]  # noqa: PTH113


def _read(files: list[Path], columns: str | None) -> dict[str, "Evidence"]:
    """As one run under the name "" where the files make one, and otherwise each by itself."""
    from stoker.doctor.files import combined, read_evidence

    parts = {str(file): read_evidence(file, columns) for file in files}
    whole = combined(list(parts.values()))
    return {"": whole} if whole else parts


def _document(verdicts: dict[str, tuple["Evidence", list["Finding"]]]) -> dict[str, Any]:
    from stoker.doctor.overview import checks
    from stoker.doctor.rules import by_cost

    document: dict[str, Any] = {"notes": [], "timings": [], "evaluation": [], "checks": {}}
    every = []
    for name, (evidence, findings) in verdicts.items():
        prefix = f"{name}: " if name else ""
        every += [replace(finding, evidence=prefix + finding.evidence) for finding in findings]
        document["notes"] += [prefix + note for note in evidence.notes]
        document["checks"] |= checks(evidence)
        document["timings"] += [_shares(timing, "steps") for timing in evidence.timings]
        apart = (profile.evaluation for profile in evidence.profiles)
        document["evaluation"] += [_shares(one.timing, "batches") for one in apart if one]
    return {"findings": [asdict(finding) for finding in by_cost(every)], **document}


def _shares(timing: "Timing", unit: str) -> dict[str, Any]:
    shares = {stage: timing.share(stage) for stage in timing.stages}
    return {"rank": timing.rank, unit: timing.steps, "seconds": timing.seconds, "shares": shares}


def _show(title: str, evidence: "Evidence", findings: list["Finding"]) -> None:
    from stoker.cli.output import stdout
    from stoker.doctor.overview import overview
    from stoker.monitor.text import printable

    def paragraph(text: str) -> None:
        lines = textwrap.wrap(
            printable(text),
            min(stdout.width, 100) - 3,
            break_long_words=False,
            break_on_hyphens=False,
        )
        stdout.print(textwrap.indent("\n".join(lines), "   "))

    if title:
        stdout.print(f"\n{printable(title)}", style="bold")
    for line in overview(evidence):
        stdout.print(printable(line))
    for number, finding in enumerate(findings, 1):
        cost = "" if finding.share is None else f", {finding.share:.0%} of the time"
        heading = f"\n{number}. {finding.id} ({finding.severity}{cost})"
        stdout.print(heading, style=_STYLES[finding.severity])
        paragraph(finding.evidence)
        paragraph(f"Fix: {finding.fix}")
    if not findings:
        stdout.print(f"\nNothing to report{' in what could be read' * bool(evidence.notes)}.")
