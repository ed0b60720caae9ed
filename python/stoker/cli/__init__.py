"""The `stoker` command."""

import fnmatch
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import typer

import stoker
from stoker.cli import commands
from stoker.cli.lifetime import leave_at_once
from stoker.runtime.errors import InputError, explain


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    # PyG sets this off at import, and nobody who runs a command can act on it.
    warnings.filterwarnings("ignore", message=".*torch.jit.script.* is deprecated")
    for stream in (sys.stdout, sys.stderr):  # An ASCII locale must not fail on a name.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        _app(arguments[0] if arguments else None)(arguments, prog_name="stoker", obj=arguments)
    except (InputError, OSError) as error:
        print(f"stoker: {explain(error, arguments)}", file=sys.stderr)
        sys.exit(2)
    sys.exit(0)


def script() -> NoReturn:
    """The installed command, which has its process to itself."""
    try:
        main()
    except SystemExit as stop:
        if not stop.code:
            leave_at_once()
        raise


def _app(wanted: str | None) -> typer.Typer:
    """The command line, with only the wanted command imported if there is one of that name."""
    app = typer.Typer(
        help=stoker.__doc__,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    @app.callback(invoke_without_command=True)
    def options(
        version: bool = typer.Option(False, "--version", help="Print the version."),
    ) -> None:
        if version:
            print(f"stoker {stoker.__version__}")
            raise typer.Exit

    files = {file for folder in commands.__path__ for file in os.listdir(folder)}  # noqa: PTH208
    modules = [file.removesuffix(".py") for file in sorted(fnmatch.filter(files, "[a-z]*.py"))]
    homes = {module.rstrip("_"): module for module in modules}
    for name in [wanted] if wanted in homes else homes:
        command = import_module(f"{commands.__name__}.{homes[name]}").app
        if len(command.registered_commands) == 1:
            command.registered_commands[0].name = name
            app.registered_commands += command.registered_commands
        else:
            app.add_typer(command, name=name)
    return app
