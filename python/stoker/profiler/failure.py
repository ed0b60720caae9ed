"""What is kept of the exception that ended a run: its message can quote arguments and secrets."""

import re

OUT_OF_MEMORY = "CUDA out of memory"

_KIND = re.compile(r"[\w.<>]+(?=:|$)")
_REQUEST = re.compile(r"Tried to allocate [\d.]+ (bytes|[KMG]iB)")


def failure_of(error: BaseException) -> str:
    text = " ".join(argument for argument in error.args if isinstance(argument, str))
    return without_message(f"{type(error).__name__}: {text}")


def without_message(failure: str) -> str:
    """Of "Kind: message", the kind, and what the message tells of the GPU's memory."""
    kind = match[0] if (match := _KIND.match(failure)) else "Exception"
    if OUT_OF_MEMORY not in failure:
        return kind
    request = f" {match[0]}." if (match := _REQUEST.search(failure)) else ""
    return f"{kind}: {OUT_OF_MEMORY}.{request}"
