from typing import Annotated

import typer

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
def run(
    script: Annotated[
        str,
        typer.Argument(help="A Python file, or a program that starts Python, such as torchrun."),
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="The script's own, passed on as they are.")
    ] = None,
    module: Annotated[
        bool, typer.Option("-m", help="SCRIPT is the name of a module, as in `python -m`.")
    ] = False,
    layers: Annotated[
        bool, typer.Option(help="Also take over PyG's layers, where Stoker's are faster.")
    ] = True,
) -> None:
    """Run an unchanged PyG script on Stoker's loaders and layers."""
    from stoker.accelerating.launch import become, command_of

    become([*command_of(script, module), *(arguments or [])], layers)
