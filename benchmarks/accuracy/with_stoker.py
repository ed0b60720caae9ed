"""Stoker's GraphSAGE and loader, on the store."""

from typing import Any

import torch
from torch import Tensor

import stoker
from benchmarks.accuracy.race import Contestant, race
from benchmarks.step.measure import HIDDEN, arguments


def main() -> None:
    given = arguments()
    stored = stoker.open(given["store"])
    attributes, fanout = stored.nodes.attributes, given["fanout"]
    x, y = attributes["x"], attributes["y"].long()
    stored.nodes.attributes = {"x": x}
    for mapped in (x, stored.edges.offsets, stored.edges.neighbors):
        mapped.max()  # The peer has the graph in memory too.

    def enter() -> Contestant:
        graph = stored.with_features(stoker.Table(x, dtype=given["dtype"]) if given["dtype"] else x)
        sizes = x.size(1), HIDDEN, len(fanout), int(y.max()) + 1
        model = stoker.nn.GraphSAGE(*sizes, dropout=given["dropout"])
        options = {
            "gather": given["dtype"] == "int8",
            "labor": given["labor"],
            "last_hop": stoker.LastHop(graph) if fanout[-1] == -1 else None,
        }

        def loader_of(seeds: Tensor, size: int) -> Any:
            return stoker.NeighborLoader(
                graph, fanout, seeds, batch_size=size, shuffle=True, **options
            )

        def forward(batch: Any) -> tuple[Tensor, Tensor]:
            with torch.autocast("cpu", torch.bfloat16, given["amp"]):
                return model(batch).float(), y[batch.n_id[: batch.batch_size]]

        return Contestant(model, loader_of, forward)

    race(enter, *(attributes[f"{split}_mask"].nonzero().view(-1) for split in ("train", "val")))


if __name__ == "__main__":
    main()
