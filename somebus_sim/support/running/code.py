"""A digest of a user's own code, so that work which other code did is not taken for its own.

Installed packages are known by name alone. Comments and line numbers do not count.
"""

import dis
import functools
import hashlib
import inspect
import io
import itertools
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle

_CONSTANTS = (Number, str, bytes, range, PurePath, type(None))
_CONTAINERS = (list, set, dict)
_CHANGING_METHODS = {"add", "append", "clear", "extend", "insert", "pop", "setdefault", "update"}
_CHANGING_OPERATIONS = {"STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_VARIABLE_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")
_DEEPEST = 50  # levels of values within values


def code_digest(thing: object) -> str:
    """Return a digest of a function or class, and of the code and constants that it names.

    Values that the code itself may change, such as a counter or a cache, are left out.
    """
    return hashlib.sha256(_Description().of(thing).encode()).hexdigest()


def own_code_in(value: object) -> list[Any]:
    """Return the user's own classes and functions that a value is made of."""
    finder = _CodeFinder()
    finder.dump(value)
    return finder.found


class _CodeFinder(cloudpickle.Pickler):
    """Pickles a value for nobody, since pickling visits every part of it."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO(), protocol=5, buffer_callback=lambda _: None)
        self.found: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        """Note a class or function of the user's, and pickle a stand-in for it."""
        if isinstance(value, type | FunctionType) and _is_own(value.__module__):
            self.found.append(value)
            return object, ()
        return super().reducer_override(value)


class _Description:
    """Writes out code and values as a text that is the same in every process."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}  # holding the values keeps their ids from being reused

    def of(self, value: Any, with_state: bool = True, depth: int = 0) -> str:
        """Describe a value. Without `with_state`, what could be changed in place is left out."""
        if isinstance(value, _CONSTANTS):
            return str(value) if isinstance(value, PurePath) else repr(value)
        if depth > _DEEPEST:
            return ""
        parts = [self.of(each, own, depth + 1) for each, own in self._parts(value, with_state)]
        return repr(sorted(parts) if isinstance(value, set | frozenset) else parts)

    def _parts(self, value: Any, with_state: bool) -> list[tuple[Any, bool]]:
        if isinstance(value, tuple | frozenset):
            return [(each, with_state) for each in value]
        if isinstance(value, CodeType):
            return [((value.co_code, value.co_names, value.co_consts), True)]
        if isinstance(value, _CONTAINERS) and not with_state:
            return []
        if id(value) in self._seen:
            return []
        self._seen[id(value)] = value
        if isinstance(value, _CONTAINERS):
            return [(each, True) for each in (value.items() if isinstance(value, dict) else value)]
        if isinstance(value, functools.partial):
            arguments = (*value.args, *value.keywords.items())
            return [
                (value.func, True),
                (arguments, not _changed_by(value.func) & _parameters(value.func)),
            ]
        if isinstance(value, MethodType):
            return [(value.__func__, True), (value.__self__, with_state)]
        if isinstance(value, property):
            return [(value.fget, True)]
        if isinstance(value, FunctionType) and _is_own(value.__globals__.get("__name__")):
            return [(value.__code__, True), *_named_by(value)]
        if isinstance(value, type) and _is_own(value.__module__):
            members = [each for each in vars(value).items() if _is_written_by_hand(*each)]
            return [(value.__bases__, True), (tuple(members), False)]
        return _parts_of_object(value, with_state)


def _parts_of_object(value: Any, with_state: bool) -> list[tuple[Any, bool]]:
    if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # as by a cache or Numba
        return [(getattr(value, "__func__", wrapped), True)]
    if isinstance(value, type | FunctionType):
        return [(value.__qualname__, True)]
    kind = type(value)
    if not (with_state and _is_own(kind.__module__)):
        return [(kind, True)]
    methods = [each for name, each in vars(kind).items() if not name.endswith("init__")]
    if any(_changed_by(each) & _parameters(each) for each in methods):
        return [(kind, True)]
    return [(kind, True), (getattr(value, "__dict__", None), True)]


def _is_written_by_hand(name: str, member: Any) -> bool:
    """Tell a class's methods and constants from what Python and libraries attach to it."""
    is_method = isinstance(member, FunctionType | property | staticmethod | classmethod)
    return is_method or not name.startswith("_")


def _named_by(function: FunctionType) -> list[tuple[Any, bool]]:
    """Return a function's defaults, and the outer variables that it reads and never assigns."""
    instructions = list(_instructions(function.__code__))
    assigned = {each.argval for each in instructions if each.opname.startswith("STORE_")}
    read = [each.argval for each in instructions if each.opname == "LOAD_GLOBAL"]
    variables = {name: function.__globals__.get(name) for name in read}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    changed = _changed_by(function)
    parts = [
        (each, name not in changed) for name, each in variables.items() if name not in assigned
    ]
    attributes = [each.argval for each in instructions if each.opname in _ATTRIBUTE_LOADS]
    for name, value in variables.items():
        if isinstance(value, ModuleType) and _is_own(value.__name__):
            parts += [(vars(value).get(each), name not in changed) for each in attributes]
    defaults = (function.__defaults__, *(function.__kwdefaults__ or {}).items())
    return [*parts, (defaults, not changed & _parameters(function))]


def _changed_by(function: Any) -> set[str]:
    """Return the variables whose objects a function changes, as `seen.add(x)` and `a[i] = 1` do."""
    if not isinstance(function, FunctionType):
        return set()
    changed = set()
    variable_at = {}  # by its place in the source, where the target of a change starts too
    for previous, each in itertools.pairwise(_instructions(function.__code__)):
        place = each.positions and (each.positions.lineno, each.positions.col_offset)
        is_changing_call = each.opname in _ATTRIBUTE_LOADS and each.argval in _CHANGING_METHODS
        if is_changing_call or each.opname in _CHANGING_OPERATIONS:
            changed.add(str(variable_at.get(place, previous.argval)))
        elif each.opname.startswith(_VARIABLE_LOADS):
            variable_at[place] = each.argval
    return changed


def _parameters(function: Any) -> set[str]:
    if not isinstance(function, FunctionType):
        return set()
    code = function.__code__
    return set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@functools.cache
def _is_own(module_name: str | None) -> bool:
    """Say whether a module is neither Python's, nor ours, nor part of an installed package."""
    package = (module_name or "builtins").partition(".")[0]
    if package == "__main__":
        return True
    if package == "somebus_sim":
        return False
    module = sys.modules.get(module_name or "") or sys.modules.get(package)
    file = getattr(module, "__file__", None)
    if file is None:
        return package not in sys.stdlib_module_names
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return not any(map(PurePath(file).is_relative_to, libraries))
