"""Fit and evaluate many models on many data sets, resumably, on all available devices.

`run_sweep` expands its arguments into jobs (`planning`), runs them (`scheduler`, `jobs`) in this
process (`local`) or on Ray (`cluster`), saves each result (`store`), and writes the tables and the
report (`outputs`).

The public names are listed in `__init__.pyi` and load on first use, so that `--help` is quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
