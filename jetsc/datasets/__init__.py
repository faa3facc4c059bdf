"""Data sets by name: the UCR archive and the synthetic demo sets. It imports no JAX."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
