"""Models in and out: UAI, BIF, .fg, CNF, alist, evidence rows, and other libraries' objects."""

from varinf.formats.files import read, write
from varinf.formats.objects import from_networkx, from_pgmpy, from_pyagrum
from varinf.formats.rows import read_rows
from varinf.formats.uai import write_map, write_mar, write_pr

__all__ = [
    "from_networkx",
    "from_pgmpy",
    "from_pyagrum",
    "read",
    "read_rows",
    "write",
    "write_map",
    "write_mar",
    "write_pr",
]
