"""Which GPUs a machine has, and their indices, from a file that may list only some of them."""

from itertools import count

from stoker.monitor.readings import DRIVER_PROBLEMS, EARLIER, Gpu
from stoker.monitor.saved.faults import Complaints

VANISHED = "lost: its readings stop while the file goes on"


def is_a_choice(listed: int, attached: int) -> bool:
    """Whether so few are listed that they were picked, with `-i` or an editor.

    Nothing in a file tells a choice from a loss, but GPUs fail singly and people pick one or two.
    """
    return 2 * listed < attached


def mark_outage(listed: list[Gpu], anywhere: Complaints, at_the_end: Complaints) -> None:
    """Gives every GPU an error if nvidia-smi at some time saw none of them."""
    if at_the_end.no_devices and not at_the_end.unreachable:
        error = VANISHED
    elif anywhere.driver_state != "ready" and at_the_end.driver_state == "ready":
        error = EARLIER + DRIVER_PROBLEMS[anywhere.driver_state][0]
    elif anywhere.no_devices and not anywhere.unreachable:
        error = f"{EARLIER}the driver found no GPU"
    else:
        return
    for gpu in listed:
        gpu.error = gpu.error or error


def complete(listed: list[Gpu], unreachable: list[Gpu], attached: int | None) -> list[Gpu]:
    """The listed GPUs and those that are lost, in order, each given an `index` of its own.

    A GPU whose index the file does not state has one only if the file accounts for all `attached`.
    """
    gpus = listed + _strangers(listed, unreachable)
    is_whole = attached is not None and len(gpus) >= attached
    if attached and not is_a_choice(len(gpus), attached):
        error = f"lost, unless -i left it out ({attached} are attached, but {len(gpus)} listed)"
        is_whole |= all(gpu.indexed for gpu in gpus)
        gpus += [Gpu(0, indexed=False, error=error) for _ in range(attached - len(gpus))]
    unnumbered = [gpu for gpu in gpus if not gpu.indexed]
    if unreachable and all(gpu.bus_id for gpu in unnumbered):
        unnumbered.sort(key=_address)  # nvidia-smi's own order
    elif not all(gpu.indexed for gpu in unreachable):
        is_whole = False
    taken = {gpu.index for gpu in gpus if gpu.indexed}
    free = (index for index in count() if index not in taken)
    for gpu in unnumbered:
        gpu.index, gpu.indexed = next(free), is_whole
    return sorted(gpus, key=lambda gpu: gpu.index)


def _strangers(listed: list[Gpu], unreachable: list[Gpu]) -> list[Gpu]:
    """The unreachable GPUs that were never listed. The others pass their errors on."""
    by_address = {_address(gpu): gpu for gpu in listed if gpu.bus_id}
    by_index = {gpu.index: gpu for gpu in listed if gpu.indexed or gpu.error == VANISHED}
    strangers = []
    for gpu in unreachable:
        same = by_address.get(_address(gpu)) or (by_index.get(gpu.index) if gpu.indexed else None)
        if same:
            same.error = gpu.error
            continue
        strangers.append(gpu)
        if gpu.bus_id:
            by_address[_address(gpu)] = gpu
        if gpu.indexed:
            by_index[gpu.index] = gpu
    return strangers


def _address(gpu: Gpu) -> str:
    """Messages give the domain four digits, and readings eight."""
    return (gpu.bus_id or "").upper().zfill(16)
