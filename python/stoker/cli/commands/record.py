import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def record(
    out: Annotated[Path, typer.Option("--out", "-o", help="The recording to make or add to.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND]", help="Record while this runs, else until Ctrl-C."),
    ] = None,
    interval: Annotated[float, typer.Option(help="Seconds between readings.")] = 0.5,
) -> None:
    """Record the GPUs and the host, for `stoker report` and `stoker doctor`."""
    from stoker.monitor.command import run_watched
    from stoker.monitor.live import Sampler
    from stoker.monitor.recording import Recording

    with Sampler(interval) as sampler, Recording(out, sampler) as recording:
        first = sampler.next()
        if reason := first.why_no_gpus():
            print(f"stoker: recording only the host, because {reason}", file=sys.stderr)
        recording.append(first)
        if command:
            raise typer.Exit(run_watched(command, sampler, recording.append))
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            print(f"Recording to {out}; stop with Ctrl-C.", file=sys.stderr)
            for snapshot in sampler:
                recording.append(snapshot)
