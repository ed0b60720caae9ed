"""Runs a command on the devices that `--devices` asks for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from stoker.training.settings import Settings

if TYPE_CHECKING:
    import torch


def relaunch(context: typer.Context, machine: Settings) -> None:
    """If several ranks are wanted, runs this same command on each of them, and exits."""
    from stoker.training.job import is_launched

    if machine.devices is not None and not is_launched():
        from stoker.training.launch import launch, ranks_wanted

        if (ranks := ranks_wanted(machine)) > 1:
            raise typer.Exit(launch(ranks, context.obj))


@contextmanager
def on_devices(context: typer.Context, machine: Settings) -> Iterator["torch.device"]:
    """Yields this rank's device, inside its process group if there are several."""
    from stoker.training.device import choose_device
    from stoker.training.job import joined

    relaunch(context, machine)
    device, _ = choose_device(machine.device)
    with joined(machine, device):
        yield device
