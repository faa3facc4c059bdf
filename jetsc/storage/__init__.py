"""What is kept on disk: model folders, whole-or-nothing writes, and digests."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
