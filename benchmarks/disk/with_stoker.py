"""Stoker's loader and GraphSAGE, placed as `stoker train` would place them."""

import stoker
from benchmarks.disk.steps import CLASSES, measure
from benchmarks.step.measure import HIDDEN, arguments
from benchmarks.workloads import FANOUTS


def main() -> None:
    given = arguments()
    graph = stoker.open(given["store"])
    attributes = graph.nodes.attributes
    graph.nodes.attributes = {"x": attributes["x"]}
    seeds = attributes["train_mask"].nonzero().view(-1)
    labels = attributes["y"][seeds]
    loader = stoker.NeighborLoader(
        graph,
        FANOUTS,
        seeds,
        batch_size=given["batch_size"],
        shuffle=True,
        seed=0,
        device="cpu",
        memory=given["memory"],
        prefetch=given.get("prefetch"),
    )
    model = stoker.nn.GraphSAGE(attributes["x"].size(1), HIDDEN, len(FANOUTS), CLASSES)
    measure(model, loader, lambda batch: (model(batch), labels[batch.input_id]), loader.plan)


if __name__ == "__main__":
    main()
