"""Runs a command on the devices that `--devices` asks for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from stoker.runtime.errors import InputError
from stoker.training.settings import Settings

if TYPE_CHECKING:
    import torch


def relaunch(context: typer.Context, machine: Settings) -> None:
    """If several ranks are wanted, runs this same command on each of them, and exits."""
    if machine.devices is None:
        return

    from stoker.training.job.launch import launch, ranks_wanted
    from stoker.training.job.rank import is_launched

    ranks = ranks_wanted(machine)
    if not is_launched():
        if ranks > 1:
            raise typer.Exit(launch(ranks, context.obj))
    elif ranks > (started := int(os.environ.get("LOCAL_WORLD_SIZE", 1))):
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
