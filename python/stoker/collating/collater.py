"""From graphs to a batch: by a `Draft` where there can be one, and otherwise by PyG."""

from collections.abc import Sequence
from typing import Any

from torch_geometric.loader import dataloader

from stoker.collating.destinations import Destination, Host
from stoker.collating.draft import Draft
from stoker.collating.graphs import Graphs
from stoker.collating.rules import IrregularError
from stoker.collating.sources import graphs_in
from stoker.runtime.stages import BatchStages


class Collater(dataloader.Collater):
    """A loader's `collate_fn`. PyG's brings it the graphs inside tuples and dicts too."""

    def __call__(self, batch: Sequence[Any]) -> Any:
        draft = self.draft(graphs_in(batch), Host())
        if isinstance(draft, str):
            return self.by_pyg(batch)
        draft.collation.run()
        return draft.finish(BatchStages())

    def by_pyg(self, batch: Sequence[Any]) -> Any:
        return super().__call__(list(batch))

    def draft(self, graphs: Graphs | None, destination: Destination) -> Draft | str:
        """Or why there can be none."""
        if graphs is None:
            return "the items are not Data or HeteroData of one class"
        try:
            follow, exclude = set(self.follow_batch or ()), set(self.exclude_keys or ())
            return Draft(graphs, follow, exclude, destination)
        except KeyError as missing:
            return f"only some graphs have {missing}"
        except IrregularError as irregular:
            return str(irregular)
