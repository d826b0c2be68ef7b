"""A simulator of the SOME-Bus multiprocessor. The public names are listed in `__init__.pyi`."""

import lazy_loader

__version__ = "0.3.0"

# Names load on first use, so that `somebus --help` does not wait for pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
