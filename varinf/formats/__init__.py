"""Files: UAI models, evidence and results, BIF, libDAI's .fg, and evidence rows in CSV."""

from varinf.formats.files import read, write
from varinf.formats.rows import read_rows
from varinf.formats.uai import write_map, write_mar, write_pr

__all__ = ["read", "read_rows", "write", "write_map", "write_mar", "write_pr"]
