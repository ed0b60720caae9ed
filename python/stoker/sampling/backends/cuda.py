"""Drives the GPU sampler on the side stream, from the consumer's own thread.

Nothing here waits for the training stream. The next sample is enqueued as soon as one has been
written out, so its sizes are normally on the host by the time they are needed.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from stoker._native.engine import loader as native
from stoker.graph.topology import Csc
from stoker.runtime.gpu import Gpu
from stoker.runtime.stages import BatchStages, Stage, observers
from stoker.sampling.attributes import Slot
from stoker.sampling.rules import Rules
from stoker.sampling.sample import Request, Sample, total_bytes
from stoker.table import Table


class CudaSamples(Iterator[Sample]):
    """The samples' tensors belong to the side stream until they are handed over."""

    def __init__(
        self,
        rules: Rules,
        topology: list[Csc],
        tables: dict[Slot, Table],
        requests: Iterator[Request],
        gpu: Gpu,
        capacities: list[int],
    ) -> None:
        """`capacities` holds what earlier passes learnt of the samples' sizes, and is updated."""
        self._rules = rules
        self._topology = topology
        self._tables = tables
        self._gpu = gpu
        self._capacities = capacities
        with gpu.aside(), torch.inference_mode(False):
            self._sampler = native.DeviceSampler(rules.bind(topology), gpu.index, gpu.stream)
            self._sampler.reserve(capacities)
            self._tallies = gpu.staging(self._sampler.tally_bytes)
            self._workspace = torch.empty(0, dtype=torch.uint8, device=gpu.device)
        self.begin(requests)

    def begin(self, requests: Iterator[Request]) -> None:
        """Turns to other requests, with the same workspace."""
        self._gpu.lend(
            [array for csc in self._topology for array in csc.arrays]
            + [tensor for table in self._tables.values() for tensor in table.tensors()]
        )
        self._requests = requests
        first = next(requests, None)  # A user's sampler runs here, so on the user's own stream.
        with self._gpu.aside(), torch.inference_mode(False):
            self._enqueue(first)

    def __next__(self) -> Sample:
        request = self._request
        if request is None:
            raise StopIteration
        ready, following = self._counted.query(), next(self._requests, None)
        with self._gpu.aside():
            self._counted.synchronize()
            while (sizes := self._sampler.finish(self._tallies)) is None:
                self._capacities[:] = self._sampler.capacities
                self._enqueue(request)
                self._counted.synchronize()
            sample = self._write(request, sizes)
            sampled = self._gpu.mark(self._timed)
            for slot, table in self._tables.items():
                sample.columns[slot] = table.gather_trusted(sample.ids_for(slot))
            sample.cost = BatchStages(queue_depth=int(ready))
            if self._timed:
                drawing, gathering = (self._began, self._counted), (sampled, self._gpu.mark(True))
                sample.cost.stages = {
                    "sample": Stage(total_bytes(sample.structure()), events=drawing),
                    "gather": Stage(total_bytes(sample.columns.values()), events=gathering),
                }
            sample.move(lambda tensor: tensor, self._gpu.upload)
            sample.ready = self._gpu.mark()
            self._enqueue(following)
        return sample

    def _enqueue(self, request: Request | None) -> None:
        self._request = request
        if request is None:
            return
        self._timed = bool(observers)
        seeds = [self._gpu.upload(ids) for ids in request.seeds]
        excluded = [self._gpu.upload(pairs) for pairs in request.excluded]
        times = None if request.times is None else self._gpu.upload(request.times)
        needed = self._sampler.workspace_bytes(seeds, times)
        if needed > len(self._workspace):
            self._workspace = self._workspace.new_empty(needed)
        self._began = self._gpu.mark(self._timed)
        self._sampler.enqueue(seeds, excluded, request.key, times, self._workspace)
        self._tallies.copy_(self._workspace[: len(self._tallies)], non_blocking=True)
        self._counted = self._gpu.mark(self._timed)

    def _write(self, request: Request, sizes: native.SampleSizes) -> Sample:
        sample = Sample(request.inputs, self._rules.sizes_of(sizes), [], [], [], [])
        for number, counts in enumerate(sizes.nodes):
            ids, groups = (
                self._ids(sum(counts)),
                self._ids(sum(counts) * self._rules.options.disjoint),
            )
            self._sampler.write_nodes(number, ids, groups)
            sample.node_ids.append(ids)
            sample.groups += [groups] * self._rules.options.disjoint
        if self._rules.gives_offsets:
            sample.offsets = self._ids(sum(sizes.nodes[0][:-1]) + 1)
        for number, counts in enumerate(sizes.edges):
            sample.edge_index.append(self._ids(2, sum(counts)))
            sample.edge_ids.append(self._ids(sum(counts)))
            self._sampler.write_edges(
                number, sample.edge_index[-1], sample.edge_ids[-1], sample.offsets
            )
        return sample

    def _ids(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.int64, device=self._gpu.device)
