"""Series and scores in memory: input checks, labels, groups and splits. It imports no JAX."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
