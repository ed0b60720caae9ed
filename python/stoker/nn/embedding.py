"""Trainable rows in a `Table`."""

import operator
from typing import Any, Self
from weakref import WeakSet

import torch
from torch import Tensor

from stoker._native.engine import core
from stoker.nn.spread import InShares, Spread, chunks
from stoker.runtime.errors import InputError
from stoker.runtime.gpu import Device
from stoker.runtime.tensors import as_ids, as_tensor, from_bytes
from stoker.table import Table
from stoker.table.share import Share


class Embedding(torch.nn.Module):
    """`torch.nn.Embedding` for tables too large for a dense optimiser. `stoker.optim` trains it.

    `rows` is a count, for rows drawn from N(0, `std`²), or the first rows, or a `Table` to train in
    place. The other arguments are `Table`'s. The rows are float32, are not among `parameters()` and
    do not move with `to()`. In a process group, making one and `state_dict` are collective.
    """

    def __init__(
        self,
        rows: int | Tensor | Table,
        width: int | None = None,
        location: str = "host",
        layout: str = "continuous",
        *,
        device: Device = None,
        std: float = 1.0,
    ) -> None:
        super().__init__()
        drawn = not getattr(rows, "shape", ())
        first: Any = _zeros(rows, width) if drawn else rows
        first = first if isinstance(first, Table) else as_tensor(first)
        if len(first.shape) != 2 or first.dtype != torch.float32 or 0 in first.shape:
            raise InputError(
                f"the rows are {first.dtype} of shape {list(first.shape)}, but an embedding needs "
                "a float32 matrix that is not empty"
            )
        if width not in (None, first.shape[1]):
            raise InputError(f"width is {width}, but the rows have {first.shape[1]} columns")
        given = isinstance(first, Table)
        self.table: Table = first if given else Table(first, location, layout, device=device)
        self.num_embeddings: int = self.table.shape[0]
        self.embedding_dim: int = self.table.shape[1]
        self.share: Share = self.table.share
        if self.table.location == "host":  # The CPU updates these rows, while a GPU may read them.
            self.share.reader.follow_gathers()
        self.anchor = self.share.rows.new_zeros(()).expand(self.table.shape).requires_grad_()
        """Stands for the rows in autograd, in no memory. Their sparse gradient is its `grad`."""
        self.optimizers: WeakSet[torch.optim.Optimizer] = WeakSet()
        self._pool = core.BufferPool()
        self._pool.keep(2)
        if drawn:
            self._draw(std)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, ids: Tensor) -> Tensor:
        """The rows of `ids` as they are now, on the GPU if the table or the ids are there."""
        rows: Tensor = _Lookup.apply(self.anchor, as_ids(ids, "ids"), self)
        return rows

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.anchor.requires_grad_(requires_grad)
        return self

    def __deepcopy__(self, memo: Any) -> "Embedding":
        table = self.table
        rows = Table(self.spread().whole(), table.location, table.layout, device=table.home.gpu)
        return Embedding(rows).requires_grad_(self.anchor.requires_grad).train(self.training)

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}, {self.table.location}"

    def spread(self, own: Tensor | None = None) -> Spread:
        """The rows as the ranks hold them, or another array of which `own` is this rank's share."""
        return Spread(self.share, self.share.rows if own is None else own, self.table.shape)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        rows = self.spread()
        destination[f"{prefix}weight"] = rows if isinstance(destination, InShares) else rows.whole()

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key = f"{prefix}weight"
        unexpected_keys += [name for name in state_dict if name.startswith(prefix) and name != key]
        if key not in state_dict:
            missing_keys.append(key)
            return
        self.share.reader.outwait()
        self.share.publish()  # No rank writes while another still reads.
        self.spread().take(state_dict[key])
        self.share.publish()

    def _draw(self, std: float) -> None:
        """Rank 0's generator decides the rows, so they are the same at any world size."""
        seed = self.share.ranks.tell("drawing an embedding", int(torch.randint(2**62, ())))[0]
        generator = torch.Generator().manual_seed(seed)
        for run in chunks(self.table.shape):
            size = run.stop - run.start, self.embedding_dim
            rows = torch.empty(size, dtype=torch.float32, device="cpu")
            self.spread().put(run, rows.normal_(0, std, generator=generator))
        self.share.publish()

    def _new_rows(self, count: int) -> Tensor:
        """On the CPU they are pooled, because faulting in new pages costs more than a step."""
        shape, dtype = (count, self.embedding_dim), self.anchor.dtype
        if not self.anchor.is_cpu:
            return self.anchor.new_empty(shape)
        return from_bytes(self._pool.acquire(count * shape[1] * dtype.itemsize), dtype, shape)


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, ids: Tensor, embedding: Embedding) -> Tensor:
        ctx.save_for_backward(ids.clone())  # The caller may reuse its ids before the step.
        ctx.embedding, table = embedding, embedding.table
        if ids.is_cpu:
            return table.gather(ids).detach()  # Not a view, so it may be changed in place.
        # As in torch, a bad id on a GPU fails there, so that the host need not wait to hear of it.
        torch._assert_async(((ids >= 0) & (ids < table.shape[0])).all())
        return table.gather_trusted(ids.reshape(-1)).view(*ids.shape, table.shape[1]).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (ids,), anchor = ctx.saved_tensors, ctx.embedding.anchor
        if not ctx.embedding.optimizers:
            raise InputError(
                f"{ctx.embedding} has a gradient but no stoker.optim optimiser, so it would never "
                "learn: its rows are not among parameters(). Train it with one, such as "
                "stoker.optim.Adam([embedding]), or freeze it with embedding.requires_grad_(False)"
            )
        # On the way to the host, the wait for the values covers the ids too.
        indices = ids.reshape(1, -1).to(anchor.device, non_blocking=True)
        # Autograd may give the same gradient to others, and `GradScaler` changes it in place.
        values = ctx.embedding._new_rows(ids.numel()).copy_(gradient.reshape(-1, anchor.size(1)))
        sparse = torch.sparse_coo_tensor(indices, values, anchor.shape, check_invariants=False)
        return sparse, None, None


def _zeros(rows: Any, width: Any) -> Tensor:
    try:
        return torch.zeros(1, width, dtype=torch.float32).expand(max(0, operator.index(rows)), -1)
    except (TypeError, RuntimeError):
        raise InputError(f"rows and width are {rows!r} and {width!r}, but must be counts") from None
