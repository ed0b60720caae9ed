"""Tells a process's program from its arguments, which can hold secrets.

A process may rewrite its command line as one title, such as `train.py --token=X`, and nvidia-smi
prints that as its name. So the first argument is not always just the program.
"""

import os
import re

_PROGRAM = re.compile(
    r"""\s*(
        [A-Z]:\\[^=:]*?\.exe                    # C:\Program Files\x.exe
        | \S(?:::|:\\|[^\s=?,;:@\#&|({])*       # a path, or ray::Worker; of a URL only the scheme
    )?""",
    re.VERBOSE,
)


def program_in(title: str) -> str:
    """The name or path that `title` starts with, up to anything that could start a value."""
    [program] = _PROGRAM.findall(title)[:1]
    # Only the file system can tell `/My Files/python` from `/bin/python secrets/key`.
    if program != title and title.startswith("/") and os.path.isfile(title):  # noqa: PTH113
        return title
    return str(program)
