"""Cora, CiteSeer and PubMed, from the files that Yang et al. (2016) published.

Those are pickles, and loading a pickle runs whatever code it names. So they are only tokenised:
their arrays' bytes and their lists' numbers are literals, and every other instruction is ignored.
"""

import io
import math
import pickletools
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from stoker.runtime.atomic import staged_file
from stoker.runtime.errors import InputError

URL = "https://github.com/kimiyoung/planetoid/raw/master/data"

_PARTS = ("allx", "tx", "y", "ally", "ty", "graph", "test.index")
_VALIDATION_NODES = 500
# PubMed's largest file has 7.6 MB, and its features 9.9 million values.
_MAX_BYTES, _MAX_VALUES = 16 << 20, 1 << 25
_TIMEOUT_SECONDS = 60
_BOOKKEEPING = ("PROTO", "BINPUT", "LONG_BINPUT", "MEMOIZE", "FRAME")
_CSR_ARRAYS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class Planetoid:
    x: NDArray[np.float32]
    y: NDArray[np.int64]
    edges: NDArray[np.int64]  # distinct, without self loops, by target and then source
    splits: tuple[NDArray[np.int64], ...]  # the nodes to train, validate and test


def missing_files(name: str, folder: Path) -> list[Path]:
    return [path for part in _PARTS if not (path := folder / f"ind.{name}.{part}").is_file()]


def download(path: Path) -> None:
    with urllib.request.urlopen(f"{URL}/{path.name}", timeout=_TIMEOUT_SECONDS) as response:
        contents = response.read()
    with staged_file(path) as staged:
        staged.write_bytes(contents)


def read(name: str, folder: Path) -> Planetoid:
    try:
        return _assemble({part: _contents(folder / f"ind.{name}.{part}") for part in _PARTS})
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise InputError(
            f"the files ind.{name}.* in {folder} are damaged or are not Planetoid's "
            f"({error!r:.200}); delete them, or give another --root"
        ) from error


def _assemble(files: dict[str, bytes]) -> Planetoid:
    """The test nodes' rows are listed apart. Some of CiteSeer's nodes are in neither list."""
    test = np.array(files["test.index"].split(), np.int64)
    others, tested = _sparse_rows(files["allx"]), _sparse_rows(files["tx"])
    num_nodes, width = int(test.max()) + 1, others.shape[1]
    if not 0 < num_nodes * width <= _MAX_VALUES or test.min() < others.shape[0]:
        raise ValueError(f"{num_nodes} nodes with {width} features are out of bounds")
    if tested.shape != (len(test), width):
        raise ValueError("the test nodes and their features differ in size")
    x, y = np.zeros((num_nodes, width), np.float32), np.zeros(num_nodes, np.int64)
    x[: others.shape[0]], x[test] = others.toarray(), tested.toarray()
    y[: others.shape[0]], y[test] = _classes(files["ally"]), _classes(files["ty"])
    trained = len(_classes(files["y"]))
    if trained + _VALIDATION_NODES > others.shape[0]:
        raise ValueError("there are too few nodes to train and validate")
    validation = trained + np.arange(_VALIDATION_NODES)
    return Planetoid(
        x, y, _edges(files["graph"], num_nodes), (np.arange(trained), validation, test)
    )


def _contents(path: Path) -> bytes:
    with path.open("rb") as file:
        if len(contents := file.read(_MAX_BYTES + 1)) > _MAX_BYTES:
            raise ValueError(f"{path.name} is larger than {_MAX_BYTES >> 20} MiB")
    return contents


def _tokens(contents: bytes) -> Iterator[tuple[str, Any]]:
    """Each instruction's name and literal."""
    for code, literal, _ in pickletools.genops(io.BytesIO(contents)):
        if code.name not in _BOOKKEEPING:
            yield code.name, literal


def _arrays(contents: bytes) -> tuple[list[int], dict[str, bytes], bool]:
    """The shape, each array's bytes by its attribute's name, and whether they go by columns."""
    shape: list[int] = []
    arrays, attribute, by_columns = {}, "", False
    for ((code, before), (_, literal)), (_, (following, _)) in pairwise(
        pairwise(_tokens(contents))
    ):
        if following == "TUPLE2" and not shape:
            shape = [before, literal]
        elif literal in _CSR_ARRAYS:
            attribute = literal
        elif following == "TUPLE" and isinstance(literal, str | bytes):  # An array's state ends.
            arrays[attribute] = literal.encode("latin-1") if isinstance(literal, str) else literal
            by_columns = code == "NEWTRUE"
    if not shape or not all(isinstance(size, int) and 0 < size <= _MAX_VALUES for size in shape):
        raise ValueError("an array has no valid shape")
    return shape, arrays, by_columns


def _sparse_rows(contents: bytes) -> sparse.csr_array:
    shape, arrays, _ = _arrays(contents)
    offsets = _values(arrays["indptr"], "i", shape[0] + 1)
    count = int(offsets[-1])
    values, columns = _values(arrays["data"], "f", count), _values(arrays["indices"], "i", count)
    rows = sparse.csr_array((values, columns, offsets), tuple(shape))
    rows.check_format()
    return rows


def _classes(contents: bytes) -> NDArray[np.int64]:
    """From one-hot rows, in which 1 has greater bits than 0 whatever their type is."""
    shape, arrays, by_columns = _arrays(contents)
    rows = _values(arrays[""], "u", math.prod(shape))
    return np.asarray(rows.reshape(shape, order="F" if by_columns else "C").argmax(1))


def _values(contents: bytes, kind: str, count: int) -> NDArray[Any]:
    if count <= 0 or len(contents) % count:
        raise ValueError(f"{len(contents)} bytes cannot hold {count} values")
    return np.frombuffer(contents, f"<{kind}{len(contents) // count}")


def _edges(contents: bytes, num_nodes: int) -> NDArray[np.int64]:
    """From a dict of lists, in which the number before a new list is its source."""
    numbers, opens_a_list = [], []
    for (_, literal), (following, _) in pairwise(_tokens(contents)):
        if isinstance(literal, int):
            numbers.append(literal)
            opens_a_list.append(following == "EMPTY_LIST")
    nodes, is_source = np.array(numbers, np.int64), np.array(opens_a_list)
    if not is_source[0] or nodes.min() < 0 or nodes.max() >= num_nodes:
        raise ValueError("the edges join unknown nodes")
    sources = nodes[is_source][is_source.cumsum() - 1]
    keys = np.unique((nodes * num_nodes + sources)[nodes != sources])
    return np.stack([keys % num_nodes, keys // num_nodes])
