"""The names of the ways to keep a table's rows. The command line reads them without torch."""

from typing import Literal, get_args

Location = Literal["device", "host", "disk"]

LOCATIONS: tuple[Location, ...] = get_args(Location)
DTYPES = ("float32", "float16", "bfloat16", "int8")
LAYOUTS = ("continuous", "chunked", "distributed", "replicated")
DEALT_LAYOUTS = ("chunked", "distributed")
"""Those whose rows are dealt to the ranks in blocks."""
