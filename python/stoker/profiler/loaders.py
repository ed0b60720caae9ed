"""Times the waits for any `DataLoader`, and what its batches cost where that can be seen."""

import sys
from collections import deque
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from inspect import isfunction
from threading import get_ident
from time import perf_counter, thread_time
from typing import Any

from torch.autograd import profiler
from torch.compiler import is_dynamo_compiling
from torch.utils.data import DataLoader, IterableDataset, dataloader

from stoker.profiler.listener import Listener
from stoker.profiler.patches import Function, Patches
from stoker.profiler.summary import TRACE_RANGE, Loader
from stoker.profiler.timeline import Totals
from stoker.runtime.stages import BatchStages, Stage, Staged, StagedLoader, observers

_KINDS = {"NeighborLoader": "pyg", "LinkNeighborLoader": "pyg", "DataLoader": "graphs"}


@dataclass
class _Pass:
    loader: Loader
    """Its settings alone: each of the totals counts in a copy."""
    batch_size: int = 0
    part: str | None = None
    """What the next wait is, as far as no inner part claims it."""
    later_part: str | None = None
    samples_left: int = sys.maxsize

    def next_size(self) -> int:
        size = min(self.batch_size, self.samples_left)
        self.samples_left -= size
        return size


class LoaderWatch:
    def __init__(self, tracker: Listener) -> None:
        self._tracker, self._timeline = tracker, tracker.timeline
        self._loaders: dict[str, Loader] = {}  # by their settings, as some are rebuilt each epoch
        self._passes: dict[int, _Pass] = {}  # by their iterators
        self._earlier_pass = _Pass(Loader())  # for any that began before the profile did
        self._current = self._earlier_pass.loader
        self._in_parts = 0.0
        self._unread: deque[tuple[Loader, str, Stage]] = deque()

    def hook(self, patches: Patches) -> None:
        self._patches = patches
        patches.wrap(dataloader._BaseDataLoaderIter, "__next__", self._next)
        for iterator in Staged.__subclasses__():
            patches.wrap(iterator, "__next__", self._next)
        observers.append(self._note)
        patches.on_undo(lambda: observers.remove(self._note))
        unvisited: list[type] = [DataLoader]
        while unvisited:
            self._hook_class(kind := unvisited.pop())
            unvisited += kind.__subclasses__()
        patches.wrap(DataLoader, "__init__", self._init)

    def slowest(self, totals: Totals) -> Loader | None:
        self._read_parts()
        return deepcopy(max(totals.loaders.values(), key=lambda one: one.waited, default=None))

    def _hook_class(self, kind: type) -> None:
        if "__iter__" in vars(kind):
            self._patches.wrap(kind, "__iter__", self._iter)
        if "filter_fn" in vars(kind):  # where PyG's loaders gather features
            self._patches.wrap(kind, "filter_fn", lambda function: self._part("gather", function))

    def _is_watched(self) -> bool:
        timeline = self._timeline
        return (
            not is_dynamo_compiling()
            and timeline.stage == "other"
            and timeline.thread == get_ident()
        )

    def _init(self, initialise: Function) -> Function:
        """Hooks the subclasses that are defined later."""

        def wrapper(source: DataLoader[Any], /, *args: Any, **kwargs: Any) -> None:
            initialise(source, *args, **kwargs)
            if self._timeline.thread is not None:
                for kind in type(source).__mro__:
                    if issubclass(kind, DataLoader):
                        self._hook_class(kind)

        return wrapper

    def _iter(self, begin: Function) -> Function:
        def wrapper(source: DataLoader[Any]) -> Any:
            if not self._is_watched():
                return begin(source)
            loader = _describe(source)
            loader = self._loaders.setdefault(repr(loader), loader)
            iterator = self._wait(loader, begin, source, "start")
            self._passes[id(iterator)] = _pass_over(source, loader)
            if isfunction(getattr(type(iterator), "__next__", None)):
                kind = next(kind for kind in type(iterator).__mro__ if "__next__" in vars(kind))
                self._patches.wrap(kind, "__next__", self._next)
            inner = getattr(iterator, "iterator", iterator)  # PyG wraps torch's
            if fetcher := getattr(inner, "_dataset_fetcher", None):
                name = "sample" if loader.kind == "pyg" else "collate"
                fetcher.collate_fn = self._part(name, fetcher.collate_fn)
            return iterator

        return wrapper

    def _next(self, advance: Function) -> Function:
        def wrapper(iterator: Any) -> Any:
            if not self._is_watched():
                return advance(iterator)
            pass_ = self._passes.get(id(iterator), self._earlier_pass)
            batch = self._wait(pass_.loader, advance, iterator, pass_.part)
            pass_.part = pass_.later_part
            self._timeline.entries.append((_add_batch, (pass_.loader, pass_.next_size())))
            self._tracker.see_batch(batch)
            return batch

        return wrapper

    def _wait(self, loader: Loader, call: Function, argument: Any, part: str | None) -> Any:
        """Whatever time no inner part claims goes to `part`."""
        outer = self._tracker.enter("loader")
        self._current, self._in_parts = loader, 0.0
        start, cpu = perf_counter(), thread_time()
        try:
            if not profiler._is_profiler_enabled:
                return call(argument)
            with profiler.record_function(TRACE_RANGE):
                return call(argument)
        except StopIteration:
            part = "start"  # of the next pass; after the last, no step counts this wait
            raise
        finally:
            wait = loader, perf_counter() - start, thread_time() - cpu, part, self._in_parts
            self._timeline.entries.append((_add_wait, wait))
            self._tracker.leave(outer)

    def _part(self, name: str, function: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._timeline.stage != "loader" or self._timeline.thread != get_ident():
                return function(*args, **kwargs)
            start, claimed = perf_counter(), self._in_parts
            result = function(*args, **kwargs)
            own = perf_counter() - start - (self._in_parts - claimed)
            self._in_parts += own
            self._timeline.entries.append((_add_part, (self._current, name, own)))
            return result

        return wrapper

    def _note(self, batch: BatchStages) -> None:
        if self._timeline.stage == "loader" and self._timeline.thread == get_ident():
            self._timeline.entries.append((self._add_stages, (self._current, batch)))

    def _add_stages(self, totals: Totals, settings: Loader, batch: BatchStages) -> None:
        loader = _counted_in(totals, settings)
        loader.queued += batch.queue_depth
        self._unread += ((loader, name, stage) for name, stage in batch.stages.items())
        self._read_parts()

    def _read_parts(self) -> None:
        while self._unread:
            loader, name, stage = self._unread[0]
            if stage.events and not (self._timeline.can_read_events() and stage.events[1].query()):
                return
            self._unread.popleft()
            loader.part_seconds[name] = loader.part_seconds.get(name, 0) + stage.duration()
            loader.part_bytes[name] = loader.part_bytes.get(name, 0) + stage.nbytes


def _counted_in(totals: Totals, settings: Loader) -> Loader:
    return totals.loaders.get(id(settings)) or totals.loaders.setdefault(
        id(settings), deepcopy(settings)
    )


def _add_batch(totals: Totals, settings: Loader, samples: int) -> None:
    loader = _counted_in(totals, settings)
    loader.batches += 1
    loader.samples += samples


def _add_wait(
    totals: Totals, settings: Loader, waited: float, cpu: float, part: str | None, claimed: float
) -> None:
    loader = _counted_in(totals, settings)
    loader.waited += waited
    loader.computed += cpu
    if part:
        _add_part(totals, settings, part, waited - claimed)


def _add_part(totals: Totals, settings: Loader, part: str, seconds: float) -> None:
    parts = _counted_in(totals, settings).part_seconds
    parts[part] = parts.get(part, 0) + seconds


def _pass_over(source: DataLoader[Any], loader: Loader) -> _Pass:
    fetches = loader.kind in ("torch", "graphs")
    part = "workers" if loader.workers else "dataset" if fetches else None
    pass_ = _Pass(loader, source.batch_size or 0, "start" if loader.workers else part, part)
    with suppress(TypeError, NotImplementedError):  # it has no length
        pass_.samples_left = len(source.sampler)  # type: ignore[arg-type]
    return pass_


def _describe(source: DataLoader[Any]) -> Loader:
    loader = Loader(type(source).__name__, iterable=isinstance(source.dataset, IterableDataset))
    if isinstance(source, StagedLoader):
        loader.kind, loader.backend = "stoker", source.backend
        loader.unpacked = getattr(source, "why_not_packed", "")
    else:  # By name, since importing PyG would cost a script without it seconds.
        pygs = [k.__name__ for k in type(source).__mro__ if "torch_geometric" in k.__module__]
        loader.kind = next((_KINDS[name] for name in pygs if name in _KINDS), "torch")
    if loader.uses_workers:
        loader.workers, loader.prefetch_factor = source.num_workers, source.prefetch_factor
        loader.pin_memory, loader.persistent_workers = source.pin_memory, source.persistent_workers
    return loader
