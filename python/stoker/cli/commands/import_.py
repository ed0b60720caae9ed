"""`stoker import`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from stoker.cli.output import progress, stderr
from stoker.cli.summary import print_summary
from stoker.runtime.memory import parse_size

app = typer.Typer()

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}


def _option(metavar: str, help: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **limits)


Text = str | None


@app.command()
def import_(
    edges: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="An edge table (text or Parquet), FILE.npy, FILE.npz:KEY, FILE.mat:KEY, a "
            "Matrix Market file, an OGB folder, a folder of tables, a SQLite file, or a "
            "postgresql:// URL.",
        ),
    ],
    out: Annotated[Path, _option("STORE", "The store to write.")],
    source: Annotated[Text, _option("COLUMN", "The edges' sources. Default: the first.")] = None,
    target: Annotated[Text, _option("COLUMN", "The edges' targets. Default: the second.")] = None,
    weight: Annotated[Text, _option("COLUMN|ARRAY", "A number per edge.")] = None,
    time: Annotated[
        Text,
        _option(
            "COLUMNS", "Each edge's time, a Unix time or a date; or those of a database's rows."
        ),
    ] = None,
    time_format: Annotated[
        Text,
        _option("FORMAT", "How times are written: s, ms, us, ns, excel, or like %d/%m/%Y."),
    ] = None,
    until: Annotated[Text, _option("TIME", "Drop a database's rows after this time.")] = None,
    schema: Annotated[Text, _option("FILE", "A database's keys and times, in TOML.")] = None,
    edge_features: Annotated[
        Text, _option("COLUMNS|ARRAY", "The edges' features. Default: none.")
    ] = None,
    edge_categorical: Annotated[
        Text, _option("COLUMNS", "More features of edges, whose values are categories.")
    ] = None,
    edge_type: Annotated[
        Text, _option("COLUMN", "Each edge's type, such as the relation of a triple.")
    ] = None,
    edge_split: Annotated[
        Text,
        _option(
            "COLUMNS",
            "train, val or test for each edge, or three masks; '' for none. "
            "Default: the columns that hold a split.",
        ),
    ] = None,
    adjacency: Annotated[
        bool, typer.Option("--adjacency", help="SOURCE has a row and a column per node.")
    ] = False,
    undirected: Annotated[
        bool, typer.Option("--undirected", help="Give each distinct pair both directions once.")
    ] = False,
    one_type: Annotated[
        bool, typer.Option("--one-type", help="Both ends are the same nodes, despite their names.")
    ] = False,
    source_type: Annotated[Text, _option("NAME", "The sources' node type, if two differ.")] = None,
    target_type: Annotated[Text, _option("NAME", "The targets' node type.")] = None,
    relation: Annotated[Text, _option("NAME", "What joins the two types. Default: to.")] = None,
    nodes: Annotated[Text, _option("FILE", "A table with a row per node.")] = None,
    nodes_type: Annotated[Text, _option("NAME", "Which of two types --nodes lists.")] = None,
    id: Annotated[Text, _option("COLUMN", "The nodes' ids. Default: the first.", "--id")] = None,
    label: Annotated[Text, _option("COLUMNS|ARRAY", "What to predict of the nodes.")] = None,
    label_kind: Annotated[
        Literal["class", "number", "multi"] | None,
        typer.Option(help="One class, a number, or several labels a node. Default: what is plain."),
    ] = None,
    split: Annotated[
        Text,
        _option("COLUMNS|ARRAYS|SHARES", "train, val or test for each node. Default: 60/20/20."),
    ] = None,
    split_index: Annotated[
        int | None, _option("N", "Which of several splits to use, from 0.", min=0)
    ] = None,
    missing: Annotated[
        Text,
        _option(
            "TEXT,...",
            "What marks a missing value, besides an empty cell; '' for nothing else. Such edges "
            "are dropped, such nodes unlabelled, and such features gaps.",
        ),
    ] = None,
    features: Annotated[
        Text,
        _option(
            "COLUMNS|ARRAY", "Such as age,3,5..-2. Default: the other numbers, booleans and dates."
        ),
    ] = None,
    categorical: Annotated[
        Text, _option("COLUMNS", "More features, whose values are categories.")
    ] = None,
    feature_width: Annotated[
        int | None, _option("N", "Values per row in WholeGraph's files.", min=1)
    ] = None,
    feature_dtype: Annotated[Text, _option("DTYPE", "Their type, such as float32.")] = None,
    dtype: Annotated[
        Text,
        _option(
            "DTYPE",
            "How to store features: float32, float16, bfloat16 or int8. Default: float32, or "
            "float64 where that would merge values.",
            "--dtype",
        ),
    ] = None,
    delimiter: Annotated[Text, _option("CHAR", "One character, tab or space.")] = None,
    header: Annotated[
        bool | None, typer.Option("--header/--no-header", help="Whether columns have names.")
    ] = None,
    skip: Annotated[int, _option("N", "Lines to pass over at the top.", min=0)] = 0,
    encoding: Annotated[str, _option("NAME", "The text's encoding.")] = "utf-8",
    decimal: Annotated[Text, _option("CHAR", "The decimal mark: . or ,")] = None,
    comment: Annotated[
        Text, _option("CHARS", "What starts a comment line; '' for nothing. Default: # and %.")
    ] = None,
    quote: Annotated[str, _option("CHAR", "What encloses a value; '' for nothing.")] = '"',
    nodes_delimiter: Annotated[Text, _option("CHAR", "--delimiter for --nodes alone.")] = None,
    nodes_header: Annotated[
        bool | None,
        typer.Option("--nodes-header/--nodes-no-header", help="--header for --nodes alone."),
    ] = None,
    nodes_skip: Annotated[int | None, _option("N", "--skip for --nodes alone.", min=0)] = None,
    seed: Annotated[int, _option("N", "Picks the random split.", min=0, max=2**32 - 1)] = 0,
    memory: Annotated[str, _option("SIZE", "The memory to stay within.")] = "2GiB",
    force: Annotated[bool, typer.Option("--force", help="Replace a store at --out.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Turn your own files into a store.

    A column is a name in any letter case, or a position: 0 is the first and -1 the last.
    """
    from stoker.importing.importer import import_graph
    from stoker.importing.missing import parse_missing
    from stoker.importing.readers import TextOptions
    from stoker.importing.request import Request
    from stoker.importing.sources.database.proposal import Unconfirmed
    from stoker.store.columns import Kind

    text = TextOptions(_delimiter(delimiter), header, skip, encoding, decimal, comment, quote)
    nodes_text = replace(
        text,
        delimiter=_delimiter(nodes_delimiter) or text.delimiter,
        header=header if nodes_header is None else nodes_header,
        skip=skip if nodes_skip is None else nodes_skip,
    )
    request = Request(
        edges,
        source=source,
        target=target,
        weight=weight,
        time=time,
        time_format=time_format,
        until=until,
        schema=schema,
        edge_features=edge_features,
        edge_categorical=edge_categorical,
        edge_type=edge_type,
        edge_split=edge_split,
        adjacency=adjacency,
        undirected=undirected,
        one_type=one_type,
        source_type=source_type,
        target_type=target_type,
        relation=relation,
        nodes=nodes,
        nodes_type=nodes_type,
        id=id,
        label=label,
        label_kind=None if label_kind is None else Kind(label_kind),
        split=split,
        split_index=split_index,
        missing=parse_missing(missing),
        features=features,
        categorical=categorical,
        feature_width=feature_width,
        feature_dtype=feature_dtype,
        dtype=dtype,
        seed=seed,
        edges_text=text,
        nodes_text=nodes_text,
    )
    budget = parse_size(memory, "--memory")
    try:
        import_graph(
            request, out, memory=budget, replace=force, progress=progress, note=stderr.print
        )
    except Unconfirmed as error:
        typer.echo(error.proposal, err=as_json)
        raise
    print_summary(out, as_json=as_json)


def _delimiter(argument: str | None) -> str | None:
    return argument and _DELIMITER_NAMES.get(argument.lower(), argument)
