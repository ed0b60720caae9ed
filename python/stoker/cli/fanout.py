"""The `--fanout` of the commands that prepare a store for training."""

import re

from stoker.runtime.errors import InputError

_HOP = r"\s*(-1|[1-9][0-9]{0,8})\s*"


def parse_fanout(text: str) -> list[int]:
    if not re.fullmatch(f"{_HOP}(,{_HOP})*", text):
        raise InputError(
            f"--fanout is {text!r:.200}, but must be a positive count or -1 for each hop, such "
            "as 15,10,5"
        )
    return [int(count) for count in text.split(",")]
