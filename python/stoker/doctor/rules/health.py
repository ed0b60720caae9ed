"""Does the driver say that a GPU is sick, and what cures it?"""

from collections import defaultdict

from stoker.monitor.readings import DRIVER_PROBLEMS, Gpu
from stoker.monitor.text import gpu_list

DENIED = "access denied"
CHECK_KERNEL_LOG = "Look for Xid errors in `sudo dmesg`, then reboot or change machines."


def sick_among(gpus: list[Gpu]) -> list[Gpu]:
    failing = [gpu for gpu in gpus if gpu.error]
    if len(failing) == len(gpus):
        return failing
    return [gpu for gpu in failing if gpu.error != DENIED]  # a scheduler hides other jobs' GPUs


def symptoms(sick: list[Gpu]) -> list[str]:
    labels = defaultdict(list)
    for gpu in sick:
        labels[gpu.error].append(gpu.label)
    return [
        f"{_some(len(named)) if set(named) == {'?'} else gpu_list(named)}: {error}"
        for error, named in labels.items()
    ]


def cure(sick: list[Gpu]) -> str:
    """The mildest that mends them all."""
    kinds = [(gpu.error or "").partition("(")[0].lower() for gpu in sick]
    if all(kind == DENIED for kind in kinds):
        return DRIVER_PROBLEMS["denied"][1]
    if any("repair" in kind for kind in kinds):
        return "Have the board replaced; on a rented machine, ask for another."
    if any("lost" in kind for kind in kinds):
        return (
            "Look for Xid errors in `sudo dmesg`, and reboot: a reset cannot reach a lost GPU. "
            "If it comes back, have the board's power and seating checked, or change machines."
        )
    if not all("reset" in kind or "drain" in kind for kind in kinds):
        return CHECK_KERNEL_LOG
    ids = ",".join("INDEX" if gpu.label == "?" else gpu.label for gpu in sick)
    return (
        f"Stop what runs there, and run `sudo nvidia-smi --gpu-reset -i {ids}`; if that fails, "
        "reboot. The Xid errors in `sudo dmesg` tell the cause."
    )


def _some(count: int) -> str:
    return "a GPU" if count == 1 else f"{count} GPUs"
