"""Entry point of `python -m arena`, for when another package also installs a command called `arena`."""

import sys

from arena.tournaments.cli import main

if __name__ == "__main__":
    sys.exit(main())
