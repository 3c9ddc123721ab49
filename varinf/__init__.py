"""Inference as optimisation in discrete graphical models.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that reading a
model and solving it exactly never loads JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
