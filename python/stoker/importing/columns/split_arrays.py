"""Splits that come as arrays, which may hold several to choose from."""

from collections.abc import Mapping, Sequence

from stoker.importing.arrays.files import Rows, neighbours_of, open_along, open_array
from stoker.importing.columns import splits
from stoker.importing.job import Job
from stoker.runtime.errors import InputError
from stoker.store.manifest import MASKS


def read(job: Job, arguments: Sequence[str], num_nodes: int, index: int | None) -> splits.Split:
    """`index` chooses a split from the arrays that hold several; the others serve them all."""
    arrays = [open_along(argument, job.scratch, num_nodes) for argument in arguments]
    if index and all(rows.width == 1 for rows in arrays):
        raise InputError(f"--split-index is {index}, but {arrays[0].name} holds only one split")
    return splits.split_of_arrays([_chosen(rows, num_nodes, index) for rows in arrays], num_nodes)


def beside(job: Job, label: str, index: int | None) -> list[str]:
    """The arrays of the split that the labels' archive holds, if it is plain which is meant."""
    parts = _parts(neighbours_of(label) if ":" in label else {})
    if not parts[0] or not any(parts[1:]):
        return []
    if any(len(part) != 1 for part in parts):
        raise InputError(
            f"{label} comes with {', '.join(a for part in parts for a in part)}, which may hold "
            "the split, but not as one array for each of train, val and test. Choose with --split "
            "TRAIN,VAL,TEST, or give shares for a random split, like --split 60/20/20"
        )
    arguments = [argument for (argument,) in parts]
    shapes = ((rows.count, rows.width) for rows in (open_array(a, job.scratch) for a in arguments))
    if index is None and (count := max(map(min, shapes))) > 1:
        job.note(f"{arguments[0]} holds {count:,} splits; --split-index 0 would use the first.")
        return []
    job.note(f"The split is in {', '.join(arguments)}; --split changes it.")
    return arguments


def inside(arguments: list[str]) -> list[str]:
    """An archive that holds an array for each of train, val and test stands for those three."""
    if len(arguments) == 1 and arguments[0].lower().endswith(".npz"):
        parts = _parts(neighbours_of(arguments[0]))
        if all(len(part) == 1 for part in parts):
            return [argument for (argument,) in parts]
    return arguments


def _parts(arrays: Mapping[str, str]) -> list[list[str]]:
    return [[a for k, a in arrays.items() if splits.part_named(k) == p] for p in range(len(MASKS))]


def _chosen(rows: Rows, num_nodes: int, index: int | None) -> Rows:
    if rows.width == 1:
        return rows
    if rows.count != num_nodes or rows.width in (0, num_nodes):
        raise InputError(
            f"{rows.name} has shape ({rows.count}, {rows.width}), but several splits need one "
            f"axis, and only one, that has the {num_nodes:,} nodes; save one split by itself"
        )
    if index is None or index >= rows.width:
        raise InputError(
            f"{rows.name} holds {rows.width:,} splits; choose one with --split-index, from 0 to "
            f"{rows.width - 1}"
        )
    return rows.column(index)
