"""Comparing runs, experiments from a config, and their figures.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that a command
loads pandas and Matplotlib only if it needs them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
