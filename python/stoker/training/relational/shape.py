"""What a run on a database remembers of its tables and its labels."""

from dataclasses import dataclass, field

from stoker.graph import EdgeType
from stoker.training.labels import Labels, Target, labels_of
from stoker.training.settings import Settings

ENTITIES = "t0"
"""The node type of the first table, whose rows have the labels."""


@dataclass(frozen=True)
class TableShape:
    name: str
    rows: int
    timed: bool


@dataclass(frozen=True)
class Relation:
    """Brings rows of `source` to those of `target`. Both are positions among the tables."""

    source: int
    name: str
    target: int


@dataclass(frozen=True)
class RelationalShape:
    """Only what the model can reach. Its types go by number, for a table may have any name."""

    key: str
    tables: list[TableShape]
    relations: list[Relation]
    num_outputs: int
    class_names: list[str] | None
    target: Target = field(compare=False)

    def __post_init__(self) -> None:
        self.labels()
        ends = {end for each in self.relations for end in (each.source, each.target)}
        if not ends or ends != set(range(len(self.tables))):
            raise ValueError("its relations must join its tables")

    def __str__(self) -> str:
        first, *others = (table.name for table in self.tables)
        rows = sum(table.rows for table in self.tables)
        return f"{self.labels()} for {first}, with {', '.join(others) or 'itself'} ({rows:,} rows)"

    @property
    def node_types(self) -> dict[str, TableShape]:
        return {f"t{number}": table for number, table in enumerate(self.tables)}

    @property
    def edge_types(self) -> dict[EdgeType, EdgeType]:
        """What the store calls each."""
        names = [table.name for table in self.tables]
        return {
            (f"t{each.source}", f"r{number}", f"t{each.target}"): (
                (names[each.source], each.name, names[each.target])
            )
            for number, each in enumerate(self.relations)
        }

    def labels(self) -> Labels:
        return labels_of(self.num_outputs, self.class_names, self.target)

    def fewest_weights(self, settings: Settings) -> int:
        products = len(self.relations) + len(settings.fanout)
        return settings.hidden * (settings.hidden * products + self.num_outputs)
