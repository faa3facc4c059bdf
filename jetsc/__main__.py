"""Makes `python -m jetsc` run the `jetsc` command."""

import sys

from jetsc.cli import main

if __name__ == "__main__":
    sys.exit(main())
