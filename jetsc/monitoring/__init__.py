"""Monitors: models that watch a signal with no start or end. docs/monitors.md is the guide."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
