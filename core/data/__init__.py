"""Manifests, audio, datasets and batches.

The names in `__init__.pyi` load on first use, so that manifests are read without torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
