"""Reading time series from files, folders and data frames. Nothing here imports JAX.

A source is read in three stages, which `pipeline` runs: `decode` turns it into a table of cells,
`infer` works out a `Schema` that says how to read the table, and `apply` builds the arrays from
that schema. `parse` converts cells to numbers and times, for files and live input alike.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
