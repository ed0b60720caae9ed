"""Times the waits for any `DataLoader`, and what its batches cost where that can be seen."""

from collections import deque
from copy import deepcopy
from inspect import isfunction
from threading import get_ident
from time import perf_counter, thread_time
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.utils.data import DataLoader, dataloader

from stoker.profiler.listener import Listener
from stoker.profiler.patches import Function, Patches
from stoker.profiler.summary import TRACE_RANGE, Loader
from stoker.runtime.stages import BatchStages, Stage, Staged, StagedLoader, observers


class LoaderWatch:
    def __init__(self, tracker: Listener) -> None:
        self._tracker = tracker
        self._loaders: dict[str, Loader] = {}  # by their settings, as some are rebuilt each epoch
        self._of_iterator: dict[int, Loader] = {}
        self._current = Loader()
        self._unstarted: set[int] = set()
        self._in_parts = 0.0
        self._closing = 0.0  # the time to end a pass, which costs the steps only if another follows
        self._unread: deque[tuple[Loader, str, Stage]] = deque()

    def hook(self, patches: Patches) -> None:
        self._patches = patches
        patches.wrap(dataloader._BaseDataLoaderIter, "__next__", self._next)
        for iterator in Staged.__subclasses__():  # For passes that began before the profile did.
            patches.wrap(iterator, "__next__", self._next)
        observers.append(self._note)
        patches.on_undo(lambda: observers.remove(self._note))
        unvisited: list[type] = [DataLoader]
        while unvisited:
            self._hook_class(kind := unvisited.pop())
            unvisited += kind.__subclasses__()
        patches.wrap(DataLoader, "__init__", self._init)

    def restart(self) -> None:
        """Forgets the warm-up."""
        self._unread.clear()
        for loader in self._loaders.values():
            loader.batches = loader.queued = 0
            loader.waited = loader.computed = 0
            loader.part_seconds, loader.part_bytes = {}, {}

    def slowest(self) -> Loader | None:
        self._read_parts()
        return deepcopy(max(self._loaders.values(), key=lambda one: one.waited, default=None))

    def _hook_class(self, kind: type) -> None:
        if "__iter__" in vars(kind):
            self._patches.wrap(kind, "__iter__", self._iter)
        if "filter_fn" in vars(kind):  # where PyG's loaders gather features
            self._patches.wrap(kind, "filter_fn", lambda function: self._part("gather", function))

    def _is_watched(self) -> bool:
        timeline = self._tracker.timeline
        return (
            not is_dynamo_compiling()
            and timeline.stage == "other"
            and timeline.thread == get_ident()
        )

    def _init(self, initialise: Function) -> Function:
        """Hooks the subclasses that are defined later."""

        def wrapper(source: DataLoader[Any], /, *args: Any, **kwargs: Any) -> None:
            initialise(source, *args, **kwargs)
            if self._tracker.timeline.thread is not None:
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
            iterator = self._wait(loader, begin, source, part="start")
            _add(loader, "start", self._closing)
            self._closing = 0
            self._of_iterator[id(iterator)] = loader
            if loader.workers:
                self._unstarted.add(id(iterator))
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
            loader = self._of_iterator.get(id(iterator)) or self._loaders.setdefault("", Loader())
            part = "workers" if loader.workers else "dataset" if loader.kind == "torch" else None
            if id(iterator) in self._unstarted:
                self._unstarted.remove(id(iterator))
                part = "start"
            batch = self._wait(loader, advance, iterator, part)
            loader.batches += 1
            self._tracker.see_batch(batch)
            return batch

        return wrapper

    def _wait(self, loader: Loader, call: Function, argument: Any, part: str | None) -> Any:
        """Whatever time no inner part claims goes to `part`."""
        outer = self._tracker.enter("loader")
        self._current, self._in_parts = loader, 0.0
        start, cpu = perf_counter(), thread_time()
        try:
            if not torch._C._autograd._profiler_enabled():
                return call(argument)
            with torch.profiler.record_function(TRACE_RANGE):
                return call(argument)
        except StopIteration:
            part = None
            self._closing = perf_counter() - start
            raise
        finally:
            waited = perf_counter() - start
            loader.waited += waited
            loader.computed += thread_time() - cpu
            if part:
                _add(loader, part, waited - self._in_parts)
            self._tracker.leave(outer)

    def _part(self, name: str, function: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._tracker.timeline.thread != get_ident():
                return function(*args, **kwargs)
            start, claimed = perf_counter(), self._in_parts
            result = function(*args, **kwargs)
            own = perf_counter() - start - (self._in_parts - claimed)
            self._in_parts += own
            _add(self._current, name, own)
            return result

        return wrapper

    def _note(self, batch: BatchStages) -> None:
        if self._tracker.timeline.thread == get_ident():
            self._current.queued += batch.queue_depth
            self._unread += ((self._current, name, stage) for name, stage in batch.stages.items())
            self._read_parts()

    def _read_parts(self) -> None:
        timeline = self._tracker.timeline
        while self._unread:
            loader, name, stage = self._unread[0]
            if stage.events and not (timeline.can_read_events() and stage.events[1].query()):
                return
            self._unread.popleft()
            _add(loader, name, stage.duration())
            loader.part_bytes[name] = loader.part_bytes.get(name, 0) + stage.nbytes


def _add(loader: Loader, part: str, seconds: float) -> None:
    loader.part_seconds[part] = loader.part_seconds.get(part, 0) + seconds


def _describe(source: DataLoader[Any]) -> Loader:
    name = type(source).__name__
    if isinstance(source, StagedLoader):
        return Loader(name, "stoker", backend=source.backend)
    # By name, since importing PyG would cost a script without it seconds.
    lineage = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(source).__mro__}
    samples = lineage & {("torch_geometric", f"{kind}NeighborLoader") for kind in ("", "Link")}
    return Loader(
        name,
        "pyg" if samples else "torch",
        workers=source.num_workers,
        pin_memory=source.pin_memory,
        persistent_workers=source.persistent_workers,
        prefetch_factor=source.prefetch_factor,
    )
