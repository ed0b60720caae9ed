"""Reads `nvidia-smi -q` and `nvidia-smi -q -x`, with one reading or many."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from stoker.monitor.history import Readings
from stoker.monitor.readings import Gpu, Snapshot
from stoker.monitor.saved import roster
from stoker.monitor.saved.faults import Complaints
from stoker.monitor.saved.sections import attached_in, snapshot_of
from stoker.monitor.saved.trees import Tree, text_trees, xml_trees
from stoker.runtime.errors import InputError

_MOST_LISTINGS = 250_000  # of a GPU in a reading
_PROSE = re.compile(r"^(?:Unable|No devices|Failed|NVIDIA-SMI)\b.{0,200}", re.MULTILINE)

_Key = tuple[str | None, int]


@dataclass
class _Reading:
    snapshot: Snapshot
    gpus: dict[_Key, Gpu]
    """By identity, as the places of the others shift when one drops out."""
    attached: int | None
    is_cut: bool


def read_xml(text: str) -> Readings:
    return _readings("XML", xml_trees(text), text, text.rpartition("<nvidia_smi_log")[2])


def read_text(text: str) -> Readings:
    return _readings("output", text_trees(text), text, text.rpartition("=NVSMI LOG=")[2])


def _readings(kind: str, trees: Iterable[Tree], text: str, last_part: str) -> Readings:
    complaints = Complaints.among(_PROSE.findall(text))
    at_the_end = Complaints.among(_PROSE.findall(last_part))
    readings = [_reading(tree) for tree in _limited(trees)]
    latest = {key: gpu for reading in readings for key, gpu in reading.gpus.items()}
    if not readings or (not latest and readings[-1].is_cut and not complaints):
        raise InputError(f"the {kind} is incomplete: it has no whole GPU; save it again")

    for place, gpu in enumerate(latest.values()):
        gpu.index = place
    whole = [reading for reading in readings if not reading.is_cut]
    for key in _vanished(whole):
        latest[key].error = latest[key].error or roster.VANISHED
    roster.mark_outage(list(latest.values()), complaints, at_the_end)
    attached = max((reading.attached or len(reading.gpus) for reading in readings), default=0)
    if not whole and (len(latest) > 1 or attached == 1):  # the first few, and no sign of the rest
        attached = len(latest)
    elif not whole:
        attached = 0
    gpus = roster.complete(list(latest.values()), complaints.unreachable, attached or None)

    for reading in readings:
        for key, gpu in reading.gpus.items():
            gpu.index = latest[key].index
    history = Readings.from_snapshots([reading.snapshot for reading in readings])
    errors = {gpu.index: gpu.error for one in readings for gpu in one.gpus.values() if gpu.error}
    last = next((one for one in reversed(readings) if one.gpus), readings[-1]).snapshot
    snapshot = replace(last, gpus=gpus, driver_state=at_the_end.driver_state)
    notes = [_cut_note(readings[-1])] if readings[-1].is_cut and not at_the_end else []
    return Readings(snapshot.with_earlier_errors(errors), history.series, notes)


def _limited(trees: Iterable[Tree]) -> Iterator[Tree]:
    listings = 0
    for tree in trees:
        listings += len(tree.root.findall("gpu")) or 1
        if listings > _MOST_LISTINGS:
            raise InputError(
                f"it holds over {_MOST_LISTINGS:,} readings of GPUs; "
                "log long runs with `stoker record` or `nvidia-smi --query-gpu`"
            )
        yield tree


def _reading(tree: Tree) -> _Reading:
    snapshot = snapshot_of(tree.root)
    seen: Counter[str | None] = Counter()
    gpus = {}
    for gpu in snapshot.gpus:
        name = gpu.bus_id or gpu.uuid
        gpus[name, seen[name]] = gpu
        seen[name] += 1
    attached = attached_in(tree.root)
    return _Reading(snapshot, gpus, attached, tree.is_cut and attached != 0)


def _vanished(readings: list[_Reading]) -> set[_Key]:
    """The GPUs that the last reading lacks, though it is of the same machine and choice."""
    if not readings:
        return set()
    last = readings[-1].gpus.keys()
    return {
        key
        for reading in readings[:-1]
        if not last
        or (not roster.is_a_choice(len(last), len(reading.gpus)) and last & reading.gpus)
        for key in reading.gpus.keys() - last
    }


def _cut_note(reading: _Reading) -> str:
    return (
        f"the file is incomplete: its last reading is cut off, having reached {len(reading.gpus)} "
        f"of {reading.attached or '?'} attached GPUs; save it again"
    )
