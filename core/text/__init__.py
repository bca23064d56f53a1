"""Text in a normal form, and text and labels as ids that are the same on every rank."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
