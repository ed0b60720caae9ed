"""What the node and link loaders share: epochs, the order of inputs, and passes."""

import copy
import operator
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import starmap
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.sampler import BaseSampler

from stoker._native.engine import loader as native
from stoker.graph.source import PygData, as_class
from stoker.graph.store_pair import StorePair
from stoker.loader.dealing import Dealer, read_shares
from stoker.loader.outputs import output_of, sample_of
from stoker.loader.sampler import NeighborSampler
from stoker.loader.seeds import Seeds, Step
from stoker.runtime.errors import InputError
from stoker.runtime.pickling import Portable, portable_fields
from stoker.runtime.samplers import is_foreseeable
from stoker.runtime.stages import Staged, StagedLoader, observers
from stoker.runtime.tensors import as_ids, check_ids
from stoker.sampling.graph import PlacedGraph
from stoker.sampling.last_hop import LastHop
from stoker.sampling.options import Options, Resources
from stoker.sampling.sample import Request, Sample
from stoker.sampling.sampler import Sampler, whole_tables
from stoker.table import Table

# Epochs that no pass has, for batches made outside the passes.
_CALLS = 2**64 - 1
_TRIALS = (2**64 - 2, 2**64 - 3, 2**64 - 4, 2**64 - 5)

_counting_calls = threading.Lock()  # Not a loader's own, which could not be pickled.


class Pass(Staged, Iterator[PygData]):
    """One epoch's batches. Its background work ends with it: on an error, or when it is dropped."""

    def __init__(
        self,
        samples: Iterator[Sample],
        finish: Callable[[Sample], PygData],
        length: Callable[[], int],
    ) -> None:
        self._samples = samples
        self._finish = finish
        self._length = length

    def __len__(self) -> int:
        return self._length()

    def __next__(self) -> PygData:
        began = time.perf_counter()
        try:
            sample = next(self._samples)
        except BaseException:
            self._samples = iter(())
            raise
        batch = self._finish(sample)
        sample.cost.waited = time.perf_counter() - began
        for observe in observers:
            observe(sample.cost)
        return batch


class SamplingLoader(Portable, StagedLoader, DataLoader[Any]):
    """Replaces a `DataLoader`'s workers with the engine. Subclasses read its inputs."""

    data: Any
    transform: Callable[[Any], Any] | None

    transform_sampler_output: Callable[[Any], Any] | None
    custom_cls: Any
    input_data: Any

    def _read(
        self, data: Any, asked: dict[str, Any], resources: Resources, sampler: Any
    ) -> tuple[PygData, Any]:
        """Called first. Gives the graph's attributes, and the sampler for PyG to keep.

        `asked` has the arguments of `Options`. As in PyG, a `sampler` brings its own instead.
        """
        self._pair = StorePair(*data) if isinstance(data, tuple | list) else None
        data = self._pair.read() if self._pair else data
        self._foreign: BaseSampler | None = None
        self._followed: NeighborSampler | None = None
        if sampler is None:
            self._graph, data = PlacedGraph.read(data, Options(**asked), resources)
            self._followed = NeighborSampler._like(self._graph, data)
            return data, self._followed
        if not isinstance(sampler, BaseSampler):
            raise InputError(
                f"neighbor_sampler is {sampler!r:.60}, but must be one of PyG's BaseSampler"
            )
        for name in ("labor", "last_hop", "time_window", "strict_time"):
            if asked[name] is not None and asked[name] is not False:
                raise InputError(f"a neighbor_sampler decides what is sampled; leave out {name}")
        if isinstance(sampler, NeighborSampler):
            # PyG drops these without a word, and a batch would then hold the future.
            own = sampler._options()
            given = Options([], time_attr=asked["time_attr"], weight_attr=asked["weight_attr"])
            for name in ("time_attr", "weight_attr"):
                if getattr(given, name) not in (None, getattr(own, name)):
                    raise InputError(
                        f"{name} is {asked[name]!r}, but the neighbor_sampler was made without it"
                    )
        if type(sampler) is NeighborSampler and sampler.sample_direction == "forward":
            self._followed, self._graph = sampler, sampler._follow(None, resources)
            data = sampler._attributes_in(data)
        else:
            self._foreign = sampler
            self._graph, data = PlacedGraph.read(data, Options([], foreign=True), resources)
        return data, sampler

    def _use(
        self, data: Any, seed: int | None, gather: bool, by_owner: bool, options: dict[str, Any]
    ) -> None:
        """Called once the `DataLoader` is set up, with the options that it was given."""
        graph = self._graph
        graph.rules.options.require_no_last_hop(
            transform=self.transform is not None,
            transform_sampler_output=self.transform_sampler_output is not None,
        )
        del self.collate_fn  # PyG binds it here, in a cycle that would delay freeing the graph.
        if self._pair:
            self.data = data
        self._attributes()  # Checks `custom_cls`.
        self._seeds = self._seeds_for(graph)
        self.gather = gather
        self._seed = None if seed is None else operator.index(seed) % 2**64
        self._shuffle = bool(options.get("shuffle"))
        self._users_order = any(
            options.get(key) is not None for key in ("sampler", "batch_sampler")
        )
        if graph.resources.distributed and self._users_order:
            raise InputError("distributed=True deals the inputs itself; leave the sampler out")
        self._shares: tuple[float, ...] = ()
        self._by_owner = bool(by_owner)
        self._epoch = 0
        self._calls = 0

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        inputs = state["input_data"] = copy.copy(state["input_data"])
        vars(inputs).update(portable_fields(vars(inputs)))
        return state

    @property
    def backend(self) -> str:
        """What really samples: "cpu" or "cuda"."""
        return self._graph.placement(self._attributes()).plan.backend

    @property
    def plan(self) -> str:
        """A line on where the graph's parts are kept."""
        return self._graph.placement(self._attributes()).describe()

    @property
    def last_hop(self) -> LastHop | None:
        return self._graph.rules.options.last_hop

    def tables(self) -> dict[str, Table]:
        """The tables that a homogeneous graph's attributes are read from, by name."""
        tables = whole_tables(self._graph.placement(self._attributes()))
        return {slot.key: table for slot, table in tables.items()}

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass this epoch of the loader's `seed`."""
        if not 0 <= operator.index(epoch) < 2**63:
            raise InputError(f"the epoch is {epoch}, but must be from 0 to 2^63 - 1")
        self._epoch = epoch

    def set_shares(self, shares: Sequence[float]) -> None:
        """From the next pass on, deals each step's inputs among the ranks in these proportions."""
        self._shares = read_shares(shares, self._graph.world_size)

    def __len__(self) -> int:
        if self._users_order:
            return super().__len__()
        whole, rest = divmod(self._num_inputs, self._step_size)
        return whole + bool(rest and not self.drop_last)

    def __iter__(self) -> Pass:  # type: ignore[override]
        self._follow_sampler()
        # Without a seed of its own, a pass depends on torch's generator and on nothing else.
        seed, epoch = self._draw_seed(), 0 if self._seed is None else self._epoch
        self._epoch += 1
        dealer = Dealer(self._graph.begin_pass(), self._shares, self._by_owner)
        seed, epoch = dealer.agree(seed, epoch, (self._num_inputs, self._step_size))
        requests = self._requests(dealer, seed, epoch, self._positions(seed, epoch))
        self._graph.forget()  # A pass can afford to find the changes that leave no mark.
        sampler = self._sampler(dealer, seed)
        return self._pass(sampler, requests, sampler.stream)

    def collate_fn(self, index: Any) -> PygData:
        """One batch for the inputs at these positions; `loader(index)` comes here. Thread-safe."""
        self._follow_sampler()
        seed, dealer = self._draw_seed(), Dealer(self._graph.join(), self._shares, self._by_owner)
        with _counting_calls:
            call, self._calls = self._calls, self._calls + 1
        key = native.batch_key(seed, _CALLS, 0 if self._seed is None else call)
        request, sampler = self._request(self._checked(index), key), self._sampler(dealer, seed)

        def draw(requests: Iterator[Request], bare: bool) -> Iterator[Sample]:
            return (sampler.sample(request, bare) for request in requests)

        return next(self._pass(sampler, iter([request]), draw))

    def filter_fn(self, out: PygData) -> PygData:
        return out

    def _seeds_for(self, graph: PlacedGraph) -> Seeds:
        raise NotImplementedError

    def _follow_sampler(self) -> None:
        """As in PyG, a change to the sampler's attributes counts from the next pass on."""
        graph = (
            self._followed._follow(self._graph, self._graph.resources)
            if self._followed
            else self._graph
        )
        if graph is not self._graph:
            self._seeds, self._graph = self._seeds_for(graph), graph

    def _attributes(self) -> PygData:
        data = self.data
        if isinstance(data, tuple | list):
            if self._pair is None or not self._pair.is_of(data):
                self._pair = StorePair(*data)
            data = self._pair.read()
        return as_class(data, self.custom_cls) if self.custom_cls else cast(PygData, data)

    def _request(self, positions: Tensor, key: int, step: Step | None = None) -> Request:
        given = self.input_data[positions]
        return (
            Request([], key, inputs={"given": given})
            if self._foreign
            else self._seeds.request(given, key, step)
        )

    def _draw_seed(self) -> int:
        if self._seed is not None:
            return self._seed
        device = self.generator.device if self.generator else "cpu"
        return int(torch.randint(2**62, (), generator=self.generator, device=device))

    def _sampler(self, dealer: Dealer, seed: int) -> Sampler:
        def trials() -> Iterator[Request]:
            # A user's sampler may hold state, so trials take their own order.
            for epoch in _TRIALS:
                order = self._own_order(seed, epoch, shuffle=True)
                yield from self._requests(dealer, seed, epoch, order)

        # A transform may read or replace `x`, so it must be there.
        gather = bool(self.gather) or self.transform is not None
        alone = not (self._foreign or self._seeds.collective)  # Not every rank need run trials.
        return self._graph.sampler(self._attributes(), gather, trials if alone else None)

    def _pass(
        self,
        sampler: Sampler,
        requests: Iterator[Request],
        draw: Callable[[Iterator[Request], bool], Iterator[Sample]],
    ) -> Pass:
        if self._foreign:
            samples: Iterator[Sample] = (self._ask(sampler, request) for request in requests)
        else:  # Rows that were gathered ahead might not be those of a transformed sample.
            samples = draw(requests, self.transform_sampler_output is not None)
        return Pass(samples, lambda sample: self._finish(sampler, sample), self.__len__)

    def _ask(self, sampler: Sampler, request: Request) -> Sample:
        assert self._foreign is not None
        output = self._seeds.ask(self._foreign, request.inputs.pop("given"))
        return self._returned(sampler, output, request.inputs, self._foreign.edge_permutation)

    def _returned(
        self, sampler: Sampler, output: Any, inputs: dict[str, Any], permutation: Any = None
    ) -> Sample:
        if self.transform_sampler_output is not None:
            output = self.transform_sampler_output(output)
        sample = sample_of(output, sampler.source, self._seeds.fields, sampler.device, permutation)
        sample.inputs = inputs | sample.inputs
        return sample

    def _finish(self, sampler: Sampler, sample: Sample) -> PygData:
        if sample.own:
            self._seeds.regroup(sample)
            if self.transform_sampler_output is not None:
                output = output_of(sample, sampler.source, self._seeds.fields)
                sample = self._returned(sampler, output, sample.inputs)
        batch = sampler.assemble(sample)
        self._label(batch, sample.inputs, sampler.device)
        if "global_batch_size" in sample.inputs:
            batch.global_batch_size = sample.inputs["global_batch_size"]
        if self.transform is not None:
            batch = self.transform(batch)
        if self.pin_memory and torch.cuda.is_available() and isinstance(batch, PygData):
            # Torch's pinned memory, because only torch can tell when the user's copies have run.
            batch = batch.apply(lambda tensor: tensor.pin_memory() if tensor.is_cpu else tensor)
        return batch

    def _label(self, batch: PygData, inputs: dict[str, Any], device: torch.device | None) -> None:
        self._seeds.label(batch, inputs)

    def _requests(
        self, dealer: Dealer, seed: int, epoch: int, batches: Iterator[Tensor]
    ) -> Iterator[Request]:
        ranks = dealer.ranks
        foreseeable = not self._users_order or is_foreseeable(self._index_sampler)

        def request_of(index: int, step: Tensor) -> Request:
            if ranks.size == 1:
                request = self._request(step, native.batch_key(seed, epoch, index))
            else:
                inputs = self.input_data[step]
                homes = self._seeds.homes(inputs) if dealer.by_owner else None
                mine = dealer.mine(self._seeds.work(inputs), homes)
                key = native.batch_key(seed, epoch, index * ranks.size + ranks.rank)
                whole = Step(inputs, native.batch_key(seed, epoch, index), mine)
                request = self._request(step[mine], key, whole)
            if self._graph.resources.distributed:
                request.inputs["global_batch_size"] = len(step)
            request.foreseeable = foreseeable
            return request

        # Unlike a generator, it outlives an error, and so keeps in step with the other ranks'.
        return starmap(request_of, enumerate(batches))

    def _positions(self, seed: int, epoch: int) -> Iterator[Tensor]:
        if self._users_order:
            return map(self._checked, self._index_sampler)
        return self._own_order(seed, epoch, self._shuffle)

    def _own_order(self, seed: int, epoch: int, shuffle: bool) -> Iterator[Tensor]:
        total, size = self._num_inputs, self._step_size
        # Torch's `arange` would leave its threads spinning on the cores that the workers need.
        order = torch.from_numpy(np.arange(total, dtype=np.int64))
        if shuffle:
            native.shuffle_epoch(seed, epoch, order)
        end = total - total % size if self.drop_last else total
        return (order[first : first + size].clone() for first in range(0, end, size))

    def _checked(self, index: Any) -> Tensor:
        positions = as_ids(index, "a batch's indices").cpu().reshape(-1)
        check_ids(positions, "a batch's indices", self._num_inputs, "the loader", "inputs")
        return positions

    @property
    def _num_inputs(self) -> int:
        return len(self.dataset)  # type: ignore[arg-type]

    @property
    def _step_size(self) -> int:
        """Inputs per step, over all ranks. Only trials need one where a batch sampler sets it."""
        return (self.batch_size or (1024 if self._users_order else 1)) * self._graph.world_size
