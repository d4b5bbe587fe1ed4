"""What can an adversary learn from what I share?

The names in `__all__` here, and in the modules `flower`, `model`, `protocols`, `sketches`,
`synth`, `table` and `tally`, are promised to keep working. Every other module is internal.
"""

import lazy_loader

# They are listed in __init__.pyi, and imported on first use: torch alone takes seconds.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
_MODULES = ("flower", "model", "protocols", "sketches", "synth", "table", "tally")
__all__ = [name for name in _names if name not in _MODULES]
