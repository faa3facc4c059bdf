"""Run `python -m jetsc.sweep` as the command `jetsc sweep`."""

import sys

from jetsc.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "sweep")
    sys.exit(main())
