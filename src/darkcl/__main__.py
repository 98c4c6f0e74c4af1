"""`python -m darkcl`, for when the scripts directory is not on the PATH."""

from darkcl.cli.main import main

raise SystemExit(main())
