"""Fits, measures and splitters: arrays in, frozen results out.

The public names are listed in `__init__.pyi`, and each is imported when it is first used.
"""

import lazy_loader

from pancrisk.stats._cache import ensure_cache_folder

ensure_cache_folder()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
