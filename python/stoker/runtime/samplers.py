"""Which of torch's samplers can be run ahead of training without anybody's noticing."""

from typing import Any

from torch.utils import data

# Each draws all its random numbers with its first index.
_DECIDED_AT_ONCE = (
    data.SequentialSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
    list,
    tuple,
    range,
)


def is_foreseeable(batches: Any) -> bool:
    """A sampler of the user's own may depend on the steps before, or share their generator."""
    sampler = batches.sampler if type(batches) is data.BatchSampler else batches
    if type(sampler) is data.RandomSampler:
        once = not sampler.replacement and sampler.num_samples <= len(sampler.data_source)
        return once or sampler.generator is None
    return type(sampler) in _DECIDED_AT_ONCE
