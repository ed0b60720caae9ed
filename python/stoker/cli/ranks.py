"""Runs a command on the devices that `--devices` asks for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from stoker.runtime.errors import InputError
from stoker.store.parts import is_partition
from stoker.training.settings import Settings

if TYPE_CHECKING:
    import torch


def relaunch(context: typer.Context, machine: Settings, graph: str | None = None) -> None:
    """If several ranks are wanted, runs this same command on each of them, and exits.

    A `graph` in parts wants one for each.
    """
    if machine.devices is None and not (graph and is_partition(graph)):
        return

    from stoker.runtime.ranks import job_ranks
    from stoker.training.job.launch import launch, ranks_for_parts, ranks_wanted
    from stoker.training.job.rank import is_launched

    if not is_launched():
        if graph and is_partition(graph) and job_ranks().size == 1:
            ranks = ranks_for_parts(machine, graph)
        else:
            ranks = ranks_wanted(machine)
        if ranks > 1:
            raise typer.Exit(launch(ranks, context.obj))
    elif (ranks := ranks_wanted(machine)) > (started := int(os.environ.get("LOCAL_WORLD_SIZE", 1))):
        raise InputError(
            f"--devices asks for {ranks} ranks on this machine, but RANK and WORLD_SIZE are set "
            f"already, for {started} here; start them with `torchrun --nproc-per-node {ranks}`, "
            "or leave out --devices"
        )


@contextmanager
def on_devices(context: typer.Context, machine: Settings) -> Iterator["torch.device"]:
    """Yields this rank's device, inside its process group if there are several."""
    from stoker.training.job.device import choose_device
    from stoker.training.job.rank import joined

    relaunch(context, machine)
    device, _ = choose_device(machine.device)
    with joined(machine, device):
        yield device
