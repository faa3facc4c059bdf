"""`python -m jetsc`."""

import sys

from jetsc.cli import main

if __name__ == "__main__":
    sys.exit(main())
