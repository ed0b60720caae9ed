"""What a column holds and what it is for, so that nothing else need know its name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

import numpy as np

from stoker.runtime.errors import InputError


class Role(StrEnum):
    """What a column is for."""

    FEATURES = "features"
    LABEL = "label"
    WEIGHT = "weight"
    TRAIN = "train"
    VAL = "val"
    TEST = "test"
    TIME = "time"


class Kind(StrEnum):
    """What a column's values are."""

    NUMBER = "number"
    CLASS = "class"  # Integers from 0, and -1 for none.
    MULTI = "multi"  # For each of several labels 0 or 1, and -1 for unknown.
    MASK = "mask"
    MICROSECONDS = "microseconds"  # Since 1970 in UTC.
    MIXED = "mixed"  # Floats whose fields have gaps, as NaN, or are categories or dates.
    # Only fields have these.
    BOOLEAN = "boolean"
    CATEGORY = "category"
    DATE = "date"  # Seconds since 1970 in UTC.


SPLITS = Role.TRAIN, Role.VAL, Role.TEST

# The kinds that this release can use in each role. PyG's names imply the first.
_KINDS: dict[Role, tuple[Kind, ...]] = {
    Role.FEATURES: (Kind.NUMBER, Kind.MIXED),
    Role.LABEL: (Kind.CLASS, Kind.NUMBER, Kind.MULTI),
    Role.WEIGHT: (Kind.NUMBER,),
    Role.TIME: (Kind.MICROSECONDS,),
    **dict.fromkeys(SPLITS, (Kind.MASK,)),
}

# PyG's names, by which a column has its role where the schema gives that role to no other.
_MASK_NAMES = {role: f"{role}_mask" for role in SPLITS}
NODE_NAMES = {Role.FEATURES: "x", Role.LABEL: "y"} | _MASK_NAMES
EDGE_NAMES = {Role.FEATURES: "edge_attr", Role.WEIGHT: "edge_weight"} | _MASK_NAMES


def format_time(time: int) -> str:
    """Microseconds in ISO 8601 and UTC, with no more digits than it needs."""
    return str(np.datetime_as_string(np.datetime64(time, "us"), "auto", "UTC"))


@dataclass(frozen=True)
class Field:
    """One of the user's columns, which gives `width` neighbouring values of an attribute's rows."""

    name: str
    kind: str
    width: int = 1
    categories: list[str] | None = None
    """What each value stands for."""
    gaps: bool = False
    missing: list[str] | None = None
    """What the user listed as gaps. With `time_format`, it lets new rows be read as these were."""
    time_format: str | None = None


def places(fields: Iterable[Field], kind: Kind) -> list[int]:
    """Where in a row the fields of this kind lie."""
    kinds = (field.kind for field in fields for _ in range(field.width))
    return [place for place, own in enumerate(kinds) if own == kind]


@dataclass(frozen=True)
class Column:
    """An attribute's entry in a schema. Roles and kinds are words: later releases add more."""

    role: str
    kind: str
    fields: list[Field] | None = None

    @classmethod
    def of_features(cls, fields: list[Field]) -> "Column":
        plain = all(f.kind in (Kind.NUMBER, Kind.BOOLEAN) and not f.gaps for f in fields)
        return cls(Role.FEATURES, Kind.NUMBER if plain else Kind.MIXED, fields)


@dataclass(frozen=True)
class Origin:
    """The table of a database whose rows a node set is, with the names of its columns."""

    table: str
    key: list[str]
    time: str | None = None


class Columns:
    """A node set or an edge set, in a manifest or in memory, whose attributes have roles."""

    usual_names: ClassVar[Mapping[Role, str]]
    attributes: dict[str, Any]
    schema: dict[str, Column]

    def described(self) -> dict[str, Column]:
        """The entries of the schema that still hold."""
        return {name: column for name, column in self.schema.items() if name in self.attributes}

    def columns(self) -> dict[str, Column]:
        """Every attribute that has a role, by the schema or else by its name."""
        found = self.described()
        taken = {column.role for column in found.values()}
        for role, name in self.usual_names.items():
            if name in self.attributes and role not in taken:
                found.setdefault(name, Column(role, _KINDS[role][0]))
        return found

    def name_of(self, role: Role) -> str | None:
        """The one attribute that has this role, or None. It refuses what it would misread."""
        found = {name: column for name, column in self.columns().items() if column.role == role}
        if len(found) > 1:
            raise InputError(
                f"the role '{role}' belongs to {' and '.join(found)}, but this release can use "
                "only one column in it; upgrade Stoker"
            )
        for name, column in found.items():
            if column.kind not in _KINDS[role]:
                raise InputError(
                    f"{name} is of the kind '{column.kind}', but this release can use only "
                    f"{', '.join(_KINDS[role])} in the role '{role}'; upgrade Stoker"
                )
        return next(iter(found), None)

    def column(self, role: Role) -> Any:
        """The attribute that `name_of` names, or None."""
        name = self.name_of(role)
        return None if name is None else self.attributes[name]

    def kind_of(self, role: Role) -> Kind | None:
        name = self.name_of(role)
        return None if name is None else Kind(self.columns()[name].kind)

    def fields(self, role: Role) -> list[Field]:
        """The user's columns that the attribute in this role was made of, if they are known."""
        name = self.name_of(role)
        return [] if name is None else self.columns()[name].fields or []
