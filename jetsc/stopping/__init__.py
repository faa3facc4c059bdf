"""Deciding when to stop: probability calibration, stopping rules, and their fitted policies."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
