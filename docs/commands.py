"""An MkDocs hook that writes every command's help into the reference."""

import io
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from typing import Any

from stoker.cli import main

_MARK = "<!-- commands -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace(_MARK, "\n".join(_sections())) if _MARK in markdown else markdown


def _sections(*command: str) -> Iterator[str]:
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main([*command, "--help"])
    text, _, parts = printed.getvalue().partition("\nCommands:\n")
    if not parts:
        yield f"## stoker {' '.join(command)}\n\n```text\n{text}```\n"
    for line in parts.splitlines():
        yield from _sections(*command, line.split()[0])
