"""A digest of a user's code, which changes when the user edits that code.

An interrupted search or study stores the digest beside its results. When it resumes, another digest
shows that the stored results came from an older version of the code. Comments and line numbers do
not count, and a function of an installed package counts only by its name.

The digest covers a function's bytecode and, in turn, the values that it names. A value that the
code changes, such as a cache or a counter, would give another digest after every call. So the
bytecode is searched for such changes, and the contents of those values are left out.
"""

import dis
import functools
import hashlib
import importlib.metadata
import inspect
import io
import itertools
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from numbers import Number
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import joblib
import numpy as np
import pandas as pd

_CONSTANTS = (Number, str, bytes, range, PurePath, type(None))
_CONTAINERS = (list, set, dict)
_ARRAYS = (np.ndarray, pd.Series, pd.DataFrame)
_CONSTRUCTORS = ("__init__", "__post_init__")
# What shows in bytecode that an object is changed in place.
_ADDING_METHODS = {"add", "append", "extend", "insert", "setdefault", "update"}
_REMOVING_METHODS = {"clear", "discard", "pop", "popitem", "remove"}
_CHANGING_METHODS = _ADDING_METHODS | _REMOVING_METHODS | {"fill", "reverse", "sort"}
_CHANGING_OPERATIONS = {"STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR"}
_OUTER_ASSIGNMENTS = {"STORE_GLOBAL", "STORE_DEREF"}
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
    """Finds the user's code in a value by pickling it, since pickling visits every part."""

    def __init__(self) -> None:
        # The callback takes the data of large arrays, so that they are not copied into the pickle.
        super().__init__(io.BytesIO(), protocol=5, buffer_callback=lambda _: None)
        self.found: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        """Note a class or function of the user's, and pickle a stand-in for it."""
        if isinstance(value, type | FunctionType) and _is_own(value.__module__):
            self.found.append(value)
            return object, ()  # pickle's way to say `object()`
        return super().reducer_override(value)


class _Part(NamedTuple):
    """A value to describe.

    Attributes:
        value: The value.
        with_state: Whether its contents count. That is false for a list, an array or an object
            that the code changes as it runs.
    """

    value: Any
    with_state: bool = True


class _Description:
    """Writes out code and values as a text that is the same in every process."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}  # holding the values keeps their ids from being reused

    def of(self, value: Any, with_state: bool = True, depth: int = 0) -> str:
        """Describe a constant by its spelling, and any other value by its parts."""
        if isinstance(value, PurePath):
            return str(value)
        if isinstance(value, _CONSTANTS):
            return repr(value)
        if depth > _DEEPEST:
            return ""
        parts = self._parts(value, with_state)
        texts = [self.of(part.value, part.with_state, depth + 1) for part in parts]
        if isinstance(value, set | frozenset):  # their order differs from process to process
            texts.sort()
        return repr(texts)

    def _parts(self, value: Any, with_state: bool) -> list[_Part]:
        if isinstance(value, tuple | frozenset):
            return [_Part(each, with_state) for each in value]
        if isinstance(value, CodeType):
            return [_Part((value.co_code, value.co_names, value.co_consts))]
        if isinstance(value, _CONTAINERS + _ARRAYS) and not with_state:
            return []
        if id(value) in self._seen:
            return []
        self._seen[id(value)] = value

        if isinstance(value, _ARRAYS):
            return [_Part(_digest_of_array(value))]
        if isinstance(value, dict):
            return [_Part(item) for item in value.items()]
        if isinstance(value, _CONTAINERS):
            return [_Part(each) for each in value]
        if isinstance(value, functools.partial):
            arguments = (*value.args, *value.keywords.items())
            return [_Part(value.func), _Part(arguments, not _changes_an_argument(value.func))]
        if isinstance(value, MethodType):
            return [_Part(value.__func__), _Part(value.__self__, with_state)]
        if isinstance(value, property):
            return [_Part(value.fget)]
        if isinstance(value, FunctionType) and _is_own(value.__globals__.get("__name__")):
            return [_Part(value.__code__), *_named_by(value)]
        if isinstance(value, type) and _is_own(value.__module__):
            members = [item for item in vars(value).items() if _is_written_by_hand(*item)]
            return [_Part(value.__bases__), _Part(tuple(members), with_state=False)]
        return _parts_of_object(value, with_state)


def _digest_of_array(array: np.ndarray | pd.Series | pd.DataFrame) -> str:
    if isinstance(array, np.ndarray):
        return joblib.hash(array)
    # A frame's own pickle also holds caches, which change when it is merely read.
    frame = pd.DataFrame(array)
    columns = [column.to_numpy() for _, column in frame.items()]
    return joblib.hash([list(frame.columns), frame.index.to_numpy(), columns])


def _parts_of_object(value: Any, with_state: bool) -> list[_Part]:
    """Return the parts of a wrapper, of a library's function or class, or of an instance."""
    wrapped = inspect.getattr_static(value, "__wrapped__", None)  # as by a cache or by Numba
    if wrapped:
        return [_Part(getattr(value, "__func__", wrapped))]  # a static method has it in __func__
    if isinstance(value, type | FunctionType):
        return [_Part(value.__qualname__)]
    if isinstance(value, BuiltinFunctionType | np.ufunc):
        return [_Part(value.__name__)]

    kind = type(value)
    if not (with_state and _is_own(kind.__module__)):
        return [_Part(kind)]
    # The attributes are settings only if no method but the constructor changes `self`.
    methods = [each for name, each in vars(kind).items() if name not in _CONSTRUCTORS]
    if any(_changes_an_argument(method) for method in methods):
        return [_Part(kind)]
    return [_Part(kind), _Part(getattr(value, "__dict__", None))]


def _is_written_by_hand(name: str, member: Any) -> bool:
    """Tell a class's methods and constants from what Python and libraries attach to it."""
    is_method = isinstance(member, FunctionType | property | staticmethod | classmethod)
    return is_method or not name.startswith("_")


def _named_by(function: FunctionType) -> list[_Part]:
    """Return a function's defaults, and the outer variables that it reads and never assigns."""
    instructions = list(_instructions(function.__code__))
    assigned = {each.argval for each in instructions if each.opname in _OUTER_ASSIGNMENTS}
    changed = _changed_by(function)
    variables = _outer_variables(function, instructions)
    parts = []
    for name, value in variables.items():
        if name not in assigned:
            parts.append(_Part(value, with_state=name not in changed))

    # Of a user's own module, only what the function may read from it counts.
    attributes = [each.argval for each in instructions if each.opname in _ATTRIBUTE_LOADS]
    for name, value in variables.items():
        if isinstance(value, ModuleType) and _is_own(value.__name__):
            for attribute in attributes:
                parts.append(_Part(vars(value).get(attribute), with_state=name not in changed))

    keyword_defaults = function.__kwdefaults__ or {}
    defaults = (function.__defaults__, *keyword_defaults.items())
    parts.append(_Part(defaults, with_state=not _changes_an_argument(function)))
    return parts


def _outer_variables(function: FunctionType, instructions: list[dis.Instruction]) -> dict[str, Any]:
    """Return the values of the globals that a function reads, and of its closure."""
    names = [each.argval for each in instructions if each.opname == "LOAD_GLOBAL"]
    variables = {name: function.__globals__.get(name) for name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            variables[name] = cell.cell_contents
    return variables


def _changed_by(function: FunctionType) -> set[str]:
    """Return the variables whose objects a function changes, as `seen.add(x)` and `a[i] = 1` do.

    Each instruction knows where its expression starts in the source. In `a[i] = 1`, the store into
    `a[i]` starts at the same column as the load of `a`, and so the two can be paired. Where there
    is no such load, the instruction just before names the variable.
    """
    changed = set()
    variable_at: dict[Any, Any] = {}
    for previous, each in itertools.pairwise(_instructions(function.__code__)):
        place = (each.positions.lineno, each.positions.col_offset) if each.positions else None
        is_changing_call = each.opname in _ATTRIBUTE_LOADS and each.argval in _CHANGING_METHODS
        if is_changing_call or each.opname in _CHANGING_OPERATIONS:
            changed.add(str(variable_at.get(place, previous.argval)))
        elif each.opname.startswith(_VARIABLE_LOADS):
            variable_at[place] = each.argval
    return changed


def _changes_an_argument(function: Any) -> bool:
    if not isinstance(function, FunctionType):
        return False
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return not _changed_by(function).isdisjoint(parameters)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of some code, and of the functions and comprehensions within it."""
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
    if any(PurePath(file).is_relative_to(library) for library in libraries):
        return False
    # A cluster's environment modules, like `pip install --target`, put libraries in other folders.
    return not any(file in _installed_files(folder) for folder in Path(file).parents)


@functools.cache
def _installed_files(folder: Path) -> set[str]:
    """Return the files that an installer says it has put into a folder."""
    files: set[str] = set()
    for record in folder.glob("*.dist-info/RECORD"):
        listed = importlib.metadata.PathDistribution(record.parent).files or []
        files.update(str(folder / each) for each in listed)
    return files
