"""`python -m varinf`."""

from varinf.cli import script

raise SystemExit(script())
