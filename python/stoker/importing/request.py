"""What the user asked to import."""

from dataclasses import dataclass, field

from stoker.importing.readers import TextOptions
from stoker.importing.readers.spelling import Spelling
from stoker.runtime.errors import InputError
from stoker.store.columns import Kind


@dataclass(frozen=True)
class Request:
    """The options of `stoker import`, under the names of their flags."""

    edges: str
    source: str | None = None
    target: str | None = None
    weight: str | None = None
    time: str | None = None
    time_format: str | None = None
    until: str | None = None
    schema: str | None = None
    edge_features: str | None = None
    edge_categorical: str | None = None
    edge_type: str | None = None
    edge_split: str | None = None
    adjacency: bool = False
    undirected: bool = False
    one_type: bool = False
    source_type: str | None = None
    target_type: str | None = None
    relation: str | None = None
    nodes_type: str | None = None
    nodes: str | None = None
    id: str | None = None
    label: str | None = None
    label_kind: Kind | None = None
    split: str | None = None
    split_index: int | None = None
    missing: tuple[str, ...] | None = None
    features: str | None = None
    categorical: str | None = None
    feature_width: int | None = None
    feature_dtype: str | None = None
    dtype: str | None = None
    seed: int = 0
    edges_text: TextOptions = field(default_factory=TextOptions)
    nodes_text: TextOptions = field(default_factory=TextOptions)

    @property
    def spelling(self) -> Spelling:
        return Spelling(self.missing, self.time_format)

    def refuse(self, reason: str, *names: str) -> None:
        """Raise if any of these options was given, so that none is ever ignored."""
        for name in names:
            if getattr(self, name) is not None and getattr(self, name) is not False:
                raise InputError(f"--{name.replace('_', '-')} cannot be used here: {reason}")
