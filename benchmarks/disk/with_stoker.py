"""Stoker's loader and GraphSAGE, with the placement that the memory limit leads to."""

import stoker
from benchmarks.disk.steps import CLASSES, measure
from benchmarks.step.measure import HIDDEN, arguments
from benchmarks.workloads import FANOUTS


def main() -> None:
    given = arguments()
    graph = stoker.open(given["store"])
    attributes = graph.nodes.attributes
    graph.nodes.attributes = {name: attributes[name] for name in ("x", "y")}
    loader = stoker.NeighborLoader(
        graph,
        FANOUTS,
        attributes["train_mask"],
        batch_size=given["batch_size"],
        shuffle=True,
        seed=0,
        device="cpu",
        prefetch=given.get("prefetch"),
    )
    model = stoker.nn.GraphSAGE(attributes["x"].size(1), HIDDEN, len(FANOUTS), CLASSES)
    measure(model, loader, lambda batch: (model(batch), batch.y[: batch.batch_size]), loader.plan)


if __name__ == "__main__":
    main()
