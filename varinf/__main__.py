"""`python -m varinf`."""

from varinf.cli import main

raise SystemExit(main())
