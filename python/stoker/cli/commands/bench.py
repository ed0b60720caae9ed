"""`stoker bench`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stoker.cli.output import print_json, print_table, progress, stderr, stdout
from stoker.cli.ranks import on_devices
from stoker.runtime.errors import InputError
from stoker.runtime.memory import available_memory, format_size, parse_size
from stoker.runtime.progress import silent
from stoker.store.storage import DTYPES, LAYOUTS, LOCATIONS
from stoker.training.settings import Settings, given_settings

if TYPE_CHECKING:
    from stoker.speed.gathers import Gather

app = typer.Typer(
    help="Measure how fast this machine gathers rows and makes batches.", no_args_is_help=True
)

_WIDTHS = "32,64,128,256,512,1024"

Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda[:N]", help="Where rows arrive.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
AsForTrain = typer.Option(help="As for train.")


@app.command()
def gather(
    context: typer.Context,
    width: Annotated[str, typer.Option(metavar="N,N,…", help="Values per row.")] = _WIDTHS,
    location: Annotated[
        str | None,
        typer.Option(metavar="NAME,…", help="Of device, host, disk.  [default: all here]"),
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="NAME,…", help="How rows are stored.  [default: all]")
    ] = None,
    layout: Annotated[
        str | None, typer.Option(metavar="NAME,…", help="With several ranks.  [default: all]")
    ] = None,
    size: Annotated[
        str, typer.Option(metavar="BYTES", help="Of each table, as float32.")
    ] = "512MiB",
    device: Device = "auto",
    devices: Annotated[
        str | None, typer.Option(metavar="all|N", help="Ranks, as for train.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Gather random rows from each kind of table, beside torch.index_select."""
    machine, nbytes = Settings("", device=device, devices=devices), parse_size(size, "--size")
    _check_size(size, nbytes, ranks=1)
    widths = [int(each) if each.strip().isdecimal() else 0 for each in width.split(",")]
    if not all(0 < 4 * each <= nbytes for each in widths):
        raise InputError(
            f"--width is {width!r}, but must list numbers such as 32,128 that fit --size"
        )
    dtypes, layouts = _names("--dtype", dtype, DTYPES), _names("--layout", layout, LAYOUTS)
    locations = _names("--location", location, LOCATIONS)

    from stoker.runtime.gpu import gpu_of
    from stoker.runtime.ranks import job_ranks
    from stoker.speed.gathers import measure_gathers
    from stoker.table.sharing import can_share_gpus

    with on_devices(context, machine) as chosen:
        gpu, ranks = gpu_of(chosen), job_ranks()
        _check_size(size, nbytes, len(ranks.local))
        if obstacle := gpu.why_no_kernels if gpu else "the rows arrive on the CPU":
            if location and "device" in locations:
                raise InputError(f"--location includes device, but {obstacle}")
            gpu = None
        cases = {name: layouts for name in locations if gpu or name != "device"}
        for name in cases:
            if ranks.size == 1 or name == "disk":
                cases[name] = ["continuous"]
            elif name == "device" and gpu and not layout and not can_share_gpus(ranks, gpu):
                cases[name] = ["distributed", "replicated"]
        results, total = [], sum(map(len, cases.values())) * len(dtypes) * len(widths)
        with (silent if ranks.rank else progress)("Gathering", total) as advance:
            for name, chosen_layouts in cases.items():
                for result in measure_gathers(
                    name, chosen_layouts, dtypes, widths, size=nbytes, gpu=gpu, ranks=ranks
                ):
                    results.append(result)
                    advance(1)
    if ranks.rank == 0 and as_json:
        print_json({"ranks": ranks.size, "gathers": [asdict(result) for result in results]})
    elif ranks.rank == 0:
        _print_gathers(results, ranks.size)


@app.command()
def loader(
    graph: Annotated[str, typer.Argument(metavar="GRAPH", help="As for `stoker train`.")],
    batches: Annotated[int, typer.Option(min=1, help="How many to time.")] = 50,
    config: Annotated[Path | None, AsForTrain] = None,
    fanout: Annotated[str | None, AsForTrain] = None,
    batch_size: Annotated[int | None, AsForTrain] = None,
    root: Annotated[str | None, AsForTrain] = None,
    threads: Annotated[int | None, AsForTrain] = None,
    prefetch: Annotated[int | None, AsForTrain] = None,
    memory: Annotated[str | None, AsForTrain] = None,
    gpu_memory: Annotated[str | None, AsForTrain] = None,
    dtype: Annotated[str | None, AsForTrain] = None,
    location: Annotated[str | None, AsForTrain] = None,
    cache: Annotated[str | None, AsForTrain] = None,
    device: Annotated[str | None, AsForTrain] = None,
    as_json: Json = False,
    *,
    context: typer.Context,
) -> None:
    """Time a graph's training batches, stage by stage."""
    from stoker.speed.loading import measure_loading, training_loader
    from stoker.training.job.device import choose_device
    from stoker.training.train import new_settings

    settings = new_settings(given_settings(config, context.params))
    chosen, where = choose_device(settings.device)
    stderr.print(f"Loading {graph} for {where}")
    result = measure_loading(training_loader(settings, chosen), batches)
    if as_json:
        print_json(asdict(result))
        return
    stdout.print(f"Plan: {result.plan}")
    rows = [
        (
            name,
            f"{cost.milliseconds:.2f}",
            format_size(cost.bytes),
            f"{cost.bytes / cost.milliseconds / 1e6:.2f}",
        )
        for name, cost in result.stages.items()
    ]
    print_table(("Stage", "ms on its thread", "Written", "GB/s"), rows)
    hits = (
        "no cache"
        if result.cache_hit_rate is None
        else f"cache hit rate {result.cache_hit_rate:.1%}"
    )
    stdout.print(
        f"{result.milliseconds_per_batch:.2f} ms per batch of {result.nodes:,} nodes and "
        f"{result.edges:,} edges; {hits}"
    )


def _check_size(text: str, nbytes: int, ranks: int) -> None:
    """A rank holds the values, a table of them, and what it gathers or copies."""
    most = available_memory() // 4 // ranks
    if not 4096 <= nbytes <= most:
        raise InputError(f"--size is {text}, but must be from 4KiB to {format_size(most)} here")


def _names(flag: str, text: str | None, known: tuple[str, ...]) -> list[str]:
    names = list(known) if text is None else [name.strip() for name in text.split(",")]
    if not set(names) <= set(known):
        raise InputError(f"{flag} is {text!r}, but must list some of {', '.join(known)}")
    return names


def _print_gathers(results: "list[Gather]", ranks: int) -> None:
    def rate(value: float | None) -> str:
        return "" if value is None else f"{value:.2f}"

    rows = [
        (
            f"{each.location} {each.layout}" if ranks > 1 else each.location,
            each.dtype,
            str(each.width),
            rate(each.gb_per_second),
            rate(each.rows_per_second / 1e6),
            f"{each.share_of_ceiling:.0%} of {each.ceiling}",
            rate(each.index_select_gb_per_second),
            rate(each.index_select_reused_gb_per_second),
        )
        for each in results
    ]
    print_table(
        ("Table", "Dtype", "Width", "GB/s", "Mrows/s", "Ceiling", "Torch", "With out="), rows
    )
    each_rank = f", for each of {ranks} ranks" if ranks > 1 else ""
    stdout.print(f"GB/s of float32 delivered{each_rank}. The last two columns are index_select's.")
