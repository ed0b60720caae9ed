"""Gets samples onto the GPU, and from the side stream to the consumer's, one batch ahead."""

from collections import deque
from collections.abc import Iterator

from torch import Tensor
from torch.cuda import Event

from stoker.runtime.gpu import Gpu
from stoker.runtime.stages import Stage, observers
from stoker.sampling.sample import Sample, total_bytes

_MOST_COPIES_UNDER_WAY = 2


def copied(samples: Iterator[Sample], gpu: Gpu) -> Iterator[Sample]:
    """Copies CPU samples on the side stream. Their pooled buffers are held until that has run."""
    under_way: deque[tuple[Event, list[Tensor]]] = deque()
    try:
        for sample in samples:
            sources, timed = list(sample.tensors()), bool(observers)
            with gpu.aside():
                began = gpu.mark(timed)
                try:
                    sample.move(gpu.upload_pinned, gpu.upload)
                finally:
                    sample.ready = gpu.mark(timed)
                    under_way.append((sample.ready, sources))
            if timed:
                sample.cost.stages["copy"] = Stage(
                    total_bytes(sources), events=(began, sample.ready)
                )
            while under_way and (
                len(under_way) > _MOST_COPIES_UNDER_WAY or under_way[0][0].query()
            ):
                under_way[0][0].synchronize()
                under_way.popleft()
            yield sample
    finally:
        for copy_done, _ in under_way:
            copy_done.synchronize()


def handed_over(samples: Iterator[Sample], gpu: Gpu) -> Iterator[Sample]:
    """Starts on the next sample before yielding one, so that it overlaps that one's step."""
    sample = next(samples, None)
    while sample is not None:
        following = next(samples, None)
        assert sample.ready is not None
        gpu.hand_over(sample.tensors(), sample.ready)
        yield sample
        sample = following
