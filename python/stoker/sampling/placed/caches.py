"""Chooses the rows that tables keep in their caches."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from stoker.sampling.attributes import Slot
from stoker.sampling.sample import Sample
from stoker.table import Table

# A cache is chosen from this many visits for each row that it holds, or from all that is on offer.
_VISITS_PER_CACHED_ROW = 40
_MOST_TRIAL_BATCHES = 2**16 - 1  # So that a count fits 16 bits.


def with_empty_caches(tables: dict[Slot, Table]) -> dict[Slot, Table]:
    return {slot: t for slot, t in tables.items() if t.cache_rows and t.cache is None}


def fill_caches(tables: dict[Slot, Table], trials: Iterator[Sample]) -> None:
    """With the rows that these samples visit most."""
    visits = {slot: np.zeros(table.shape[0], np.uint16) for slot, table in tables.items()}
    needed = {slot: table.cache_rows * _VISITS_PER_CACHED_ROW for slot, table in tables.items()}
    for sample in islice(trials, _MOST_TRIAL_BATCHES):
        for slot, counts in visits.items():
            ids = sample.ids_for(slot).cpu().numpy()
            counts[ids] += 1
            needed[slot] -= len(ids)
        if max(needed.values()) <= 0:
            break
    del trials  # Its threads and queue go before the caches take their memory.
    for slot, table in tables.items():
        table.fill_cache(visits[slot])
