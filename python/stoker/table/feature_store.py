"""PyG's `FeatureStore` interface over tables."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric import data as pyg

from stoker.runtime.errors import InputError
from stoker.runtime.tensors import as_ids
from stoker.table import Table


class _Attr(pyg.TensorAttr):
    def is_set(self, key: str) -> bool:
        """PyG's own compares by value, which is ambiguous for a NumPy index."""
        return isinstance(getattr(self, key), np.ndarray) or super().is_set(key)

    @classmethod
    def cast(cls, *args: Any, **kwargs: Any) -> Any:
        theirs = args[0] if len(args) == 1 and isinstance(args[0], pyg.TensorAttr) else None
        return cls(**vars(theirs)) if theirs else super().cast(*args, **kwargs)


class FeatureStore(pyg.FeatureStore):
    """Keeps each attribute in a table. `options` are `Table`'s, for arrays put in whole."""

    def __init__(self, **options: Any) -> None:
        if options.get("cache"):
            raise InputError(
                "a FeatureStore cannot tell which rows to cache; put in a Table(cache=...) "
                "and call its fill_cache"
            )
        super().__init__(tensor_attr_cls=_Attr)
        self._options = options
        self._tables: dict[tuple[Any, str | None], Table] = {}

    def update_tensor(self, tensor: Any, *args: Any, **kwargs: Any) -> bool:
        """PyG's own removes the attribute first, and with it the rows that are not updated."""
        return self.put_tensor(tensor, *args, **kwargs)

    def _put_tensor(self, tensor: Any, attr: pyg.TensorAttr) -> bool:
        key = attr.group_name, attr.attr_name
        if attr.index is None:
            self._tables[key] = (
                tensor if isinstance(tensor, Table) else Table(tensor, **self._options)
            )
        elif key in self._tables:
            self._tables[key].scatter(_ids(self._tables[key], attr.index), tensor)
        else:
            raise InputError(f"{key} is not in the store; put all its rows first, with index=None")
        return True

    def _get_tensor(self, attr: pyg.TensorAttr) -> Tensor | None:
        table = self._tables.get((attr.group_name, attr.attr_name))
        return None if table is None else table.gather(_ids(table, attr.index))

    def _remove_tensor(self, attr: pyg.TensorAttr) -> bool:
        return self._tables.pop((attr.group_name, attr.attr_name), None) is not None

    def _get_tensor_size(self, attr: pyg.TensorAttr) -> tuple[int, ...] | None:
        table = self._tables.get((attr.group_name, attr.attr_name))
        if table is None or not attr.is_set("index") or attr.index is None:
            return None if table is None else tuple(table.shape)
        return (*_ids(table, attr.index).shape, *table.shape[1:])

    def get_all_tensor_attrs(self) -> list[pyg.TensorAttr]:
        return [pyg.TensorAttr(group, name) for group, name in self._tables]


def _ids(table: Table, index: Any) -> Tensor:
    if index is None or isinstance(index, slice):
        return torch.arange(*(index or slice(None)).indices(table.shape[0]), device="cpu")
    return as_ids(index, "index")
