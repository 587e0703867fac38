"""`python -m cutoff`."""

import sys

from cutoff.cli import main

if __name__ == "__main__":
    sys.exit(main())
