"""`python -m jetsc.sweep`."""

import argparse
import sys

from jetsc.sweep import options

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m jetsc.sweep", description=options.DESCRIPTION)
    options.add_arguments(parser)
    sys.exit(options.run(parser.parse_args()))
