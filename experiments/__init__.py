"""Surrogates of simulators, and studies with them. `__init__.pyi` lists the public names."""

from typing import Any

import lazy_loader

from somebus_sim.aliases import JOB_NAMES, moved_name

_load, __dir__, _own_names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [*_own_names, *JOB_NAMES, "Tuning"]


def __getattr__(name: str) -> Any:
    return _load(name) if name in _own_names else moved_name(name)
