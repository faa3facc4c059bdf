"""`python -m jetsc.sweep`, which is `jetsc sweep`."""

import sys

from jetsc.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "sweep")
    sys.exit(main())
