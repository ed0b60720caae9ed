"""WholeGraph's feature files: rows with no header, cut into numbered parts."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.importing.arrays.files import Rows
from stoker.importing.arrays.npy_file import check_width, read_values, reading
from stoker.importing.faults import quoted
from stoker.runtime.errors import InputError
from stoker.store.npy import chunk_ranges

_PART = re.compile(r"(.*)_part_(\d+)_of_(\d+)")


def open_parts(argument: str, width: int, dtype_name: str) -> Rows:
    """Open WholeGraph's `PREFIX_part_i_of_n` files, given the prefix or any of them."""
    if not re.fullmatch(r"bfloat16|float(16|32|64)|int(8|16|32|64)", dtype_name):
        raise InputError(f"--feature-dtype is {quoted(dtype_name)}; give one such as float32")
    check_width(argument, width)
    dtype = np.dtype("uint16" if dtype_name == "bfloat16" else dtype_name)
    paths = _find_parts(Path(argument))
    counts = []
    for path in paths:
        count, extra = divmod(path.stat().st_size, width * dtype.itemsize)
        if extra:
            raise InputError(
                f"{path} has {path.stat().st_size:,} bytes, which is not whole rows of {width} "
                f"{dtype_name}; check --feature-width and --feature-dtype"
            )
        counts.append(count)

    def chunks() -> Iterator[NDArray[Any]]:
        for path, count in zip(paths, counts, strict=True):
            with reading(str(path)), path.open("rb") as file:
                for rows in chunk_ranges(count, width * 8):
                    values = read_values(file, dtype, len(rows) * width).reshape(-1, width)
                    is_bits = dtype_name == "bfloat16"
                    yield (values.astype(np.uint32) << 16).view(np.float32) if is_bits else values

    stored_bytes = sum(counts) * width * dtype.itemsize
    return Rows(argument, sum(counts), width, dtype, chunks, stored_bytes)


def _find_parts(path: Path) -> list[Path]:
    prefix = match[1] if (match := _PART.fullmatch(path.name)) else path.name
    names = (_PART.fullmatch(entry.name) for entry in path.parent.iterdir())
    totals = {int(match[3])} if match else {int(n[3]) for n in names if n and n[1] == prefix}
    if len(totals) != 1:
        found = f"sets of {sorted(totals)} parts; name one file of the set" if totals else "none"
        raise InputError(
            f"--features {path} needs files {prefix}_part_I_of_N, and there are {found}"
        )
    (total,) = totals
    paths = []
    for index in range(total):
        paths.append(path.with_name(f"{prefix}_part_{index}_of_{total}"))
        if not paths[-1].is_file():
            raise InputError(f"{paths[-1]} is missing; the features need all {total} parts")
    return paths
