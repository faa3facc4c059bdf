"""Fit and score many models on many data sets, resumably, on every device at hand.

The public names are listed in `__init__.pyi` and load on first use, so that `--help` is quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
