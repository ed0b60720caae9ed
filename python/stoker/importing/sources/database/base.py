"""What every kind of database gives to the import."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from stoker.importing.readers import Table
from stoker.importing.sources.database.schema import TableSchema


class Database(ABC):
    name: str
    """For messages. It never holds a password."""
    declared: dict[str, TableSchema]
    """Every table, with what the database itself says of it."""
    has_constraints: bool = False
    """Whether it declares any foreign key, so that one that it does not is unlikely."""

    @abstractmethod
    def head(self, name: str) -> Table:
        """A table for its names and its sample alone. It raises NoRows for an empty one."""

    @abstractmethod
    def whole(self, name: str) -> AbstractContextManager[Table]:
        """A table to scan."""
