"""Scores that come out the same, to the bit, however the utterances were dealt out to ranks.

Nothing here imports torch. Tensors are accepted wherever lists or arrays are.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
