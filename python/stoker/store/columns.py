"""What a column holds and what it is for, so that nothing else need know its name."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

from stoker.runtime.errors import InputError


class Role(StrEnum):
    """What a column is for."""

    FEATURES = "features"
    LABEL = "label"
    WEIGHT = "weight"
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


class Kind(StrEnum):
    """What a column's values are."""

    NUMBER = "number"
    CLASS = "class"  # Integers from 0, and -1 for none.
    MASK = "mask"


SPLITS = Role.TRAIN, Role.VAL, Role.TEST

# The kind that this release can use in each role.
_KINDS = {Role.FEATURES: Kind.NUMBER, Role.LABEL: Kind.CLASS, Role.WEIGHT: Kind.NUMBER}
_KINDS |= dict.fromkeys(SPLITS, Kind.MASK)

# PyG's names, by which a column has its role where the schema gives that role to no other.
_MASK_NAMES = {role: f"{role}_mask" for role in SPLITS}
NODE_NAMES = {Role.FEATURES: "x", Role.LABEL: "y"} | _MASK_NAMES
EDGE_NAMES = {Role.FEATURES: "edge_attr", Role.WEIGHT: "edge_weight"} | _MASK_NAMES


@dataclass(frozen=True)
class Column:
    """An attribute's entry in a schema. Both are plain words, since later releases add more."""

    role: str
    kind: str


class Columns:
    """A node set or an edge set, in a manifest or in memory, whose attributes have roles."""

    usual_names: ClassVar[Mapping[Role, str]]
    attributes: dict[str, Any]
    schema: dict[str, Column]

    def columns(self) -> dict[str, Column]:
        """Every attribute that has a role, by the schema or else by its name."""
        found = {name: column for name, column in self.schema.items() if name in self.attributes}
        taken = {column.role for column in found.values()}
        for role, name in self.usual_names.items():
            if name in self.attributes and role not in taken:
                found.setdefault(name, Column(role, _KINDS[role]))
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
            if column.kind != _KINDS[role]:
                raise InputError(
                    f"{name} is of the kind '{column.kind}', but this release can use only "
                    f"'{_KINDS[role]}' in the role '{role}'; upgrade Stoker"
                )
        return next(iter(found), None)

    def column(self, role: Role) -> Any:
        """The attribute that `name_of` names, or None."""
        name = self.name_of(role)
        return None if name is None else self.attributes[name]
