"""Compile loops with Numba, and keep the machine code for the next run."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload, register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def inlined(function: Function) -> Function:
    """Let compiled code call `function`. Called from Python, it stays plain Python.

    The function must not allocate arrays. Numba's reference counting is turned off, because it
    would cost more than such a small helper does.
    """
    register_jitable(_nrt=False, error_model="numpy", forceinline=True)(function)
    return function


def compiled(
    *uses: ModuleType, allocates: bool = True, fuses: bool = False
) -> Callable[[Function], Function]:
    """Return a decorator that compiles a function on its first call, to run without the GIL.

    Args:
        *uses: The other modules whose helpers the function calls. Numba's cache watches only the
            function's own file, and would otherwise miss a change to these.
        allocates: Whether the function creates arrays. If not, reference counting is turned off.
        fuses: Whether sums may be reordered and multiply-adds fused, which changes the rounding.
    """

    def compile_later(function: Function) -> Function:
        sources = b"".join(Path(inspect.getfile(module)).read_bytes() for module in uses)
        # Numba names its cache after the function, so a change to a helper gives a new cache.
        function.__qualname__ += "_" + hashlib.sha256(sources).hexdigest()[:12]
        options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": allocates}
        options["fastmath"] = {"contract", "reassoc", "nsz"} if fuses else False
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # no folder for the cache can be written
            return cast(Function, numba.njit(**options)(function))

    return compile_later


def uint64(number: int) -> int:
    """Return a number modulo 2**64, in Python and in compiled code alike."""
    return number & 0xFFFF_FFFF_FFFF_FFFF


@overload(uint64, strict=False)
def _compiled_uint64(number: Any) -> Any:
    return lambda number: numba.uint64(number)
