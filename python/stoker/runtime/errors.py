"""The exception for mistakes that the user can mend, and how such a one is put to the user."""

import re
import sys
from collections.abc import Sequence


class InputError(ValueError):
    """A bad argument, file or store. The message names the value, the rule and the remedy."""


def explain(error: InputError | OSError, arguments: Sequence[str] | None = None) -> str:
    """Without any password among the arguments: a database's URL may stand where a file belongs."""
    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    for argument in sys.argv if arguments is None else arguments:
        for secret in re.findall(r":/+[^:/]*(:.+@)", argument):
            message = message.replace(secret, ":***@")
        for secret in re.findall(r"password=[^&]+", argument):
            message = message.replace(secret, "password=***")
    return message
