"""What a node run remembers of its graph and its labels."""

from dataclasses import dataclass, field
from itertools import pairwise

from stoker.training.labels import Labels, Target, labels_of
from stoker.training.settings import Settings

NODES, EDGES = "node", "edge"
"""The keys of a node run's encodings, whatever the graph calls its types."""

_WIDEST_NODE_VECTOR = 64


@dataclass(frozen=True)
class NodeShape:
    num_nodes: int
    num_edges: int
    num_features: int
    """As the graph has them. With none, the model learns a vector for each node."""
    num_classes: int
    """The model's outputs, for any kind of label."""
    class_names: list[str] | None
    num_edge_features: int = 0
    """Of those that the model uses."""
    weighted: bool = False
    """Whether the model uses the edges' weights."""
    with_degrees: bool = False
    """Whether each node's degree is among its inputs."""
    target: Target = field(default_factory=Target, compare=False)

    def __post_init__(self) -> None:
        self.labels()

    def __str__(self) -> str:
        features = f"{self.num_features:,} features" if self.num_features else "no features"
        edges = "weighted edges" if self.weighted else "edges"
        edges += f" with {self.num_edge_features:,} columns" if self.num_edge_features else ""
        sizes = f"{self.num_nodes:,} nodes, {self.num_edges:,} {edges}"
        return f"{sizes}, {features} and {self.labels()}"

    def labels(self) -> Labels:
        return labels_of(self.num_classes, self.class_names, self.target)

    def vector_width(self, settings: Settings) -> int:
        """Of each node's own vector."""
        return 0 if self.num_features else min(settings.hidden, _WIDEST_NODE_VECTOR)

    def fewest_weights(self, settings: Settings) -> int:
        own = self.vector_width(settings)
        inputs = self.num_features + self.num_edge_features + own
        outputs = self.num_classes * (settings.heads if settings.model == "gat" else 1)
        widths = inputs, *[settings.hidden] * (len(settings.fanout) - 1), outputs
        return self.num_nodes * own + sum(before * after for before, after in pairwise(widths))
