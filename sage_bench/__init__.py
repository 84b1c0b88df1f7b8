"""Find out which defense holds against adversarial network traffic.

This is the whole public API, declared in `__init__.pyi`. Each name is imported when it is first
used, so that `--help` and guards need no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
