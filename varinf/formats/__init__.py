"""Model files: UAI with its evidence, BIF and libDAI's .fg, each also gzipped."""

from varinf.formats.files import read

__all__ = ["read"]
