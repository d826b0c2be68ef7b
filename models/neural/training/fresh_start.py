"""Let each fit meet its callbacks, loggers and other helpers as they were before any fit.

Lightning's objects serve one fit: a used `EarlyStopping` still holds the last fit's best loss. Yet
users read their results, such as `best_model_path`, from the very objects that they gave. So a fit
works on those objects, and notes on each what it changed, for the next fit to undo. The note is an
attribute, so it also reaches the copies that `clone` and cross-validation make.
"""

import copy
import io
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum
from typing import Any, NamedTuple

import cloudpickle
import optuna
from lightning.pytorch.loggers import CSVLogger
from sklearn.base import BaseEstimator

# The attribute that holds the `_Changes` of the last fit.
_NOTE = "_somebus_changes"
# What a callback reports to or reads from. It is not the callback's state, and a copy is no use.
_OUTSIDE = (io.IOBase, optuna.Trial, optuna.Study, BaseEstimator)
# What copying or pickling raises for a lock, a connection or a tensor with a graph.
_COPY_ERRORS = (pickle.PicklingError, copy.Error, TypeError, ValueError, RuntimeError)


class _Changes(NamedTuple):
    """What a fit did to an object: the earlier values of some attributes, and the new names."""

    earlier: dict[str, Any]
    added: set[str]


class _Snapshot(NamedTuple):
    """A copy of a value, and bytes that tell later whether the value has changed."""

    value: Any
    fingerprint: bytes


@contextmanager
def fresh_start(options: Mapping[str, Any]) -> Iterator[None]:
    """Undo the last fit's changes to the objects among a Trainer's arguments, and note new ones."""
    holders = _state_holders(options)
    for holder in holders:
        _undo(holder)
    names_before = [set(vars(holder)) for holder in holders]
    values_before = [_snapshots(holder, holders) for holder in holders]
    try:
        yield
    finally:
        for holder, names, values in zip(holders, names_before, values_before, strict=True):
            added = set(vars(holder)) - names
            vars(holder)[_NOTE] = _Changes(_changed(holder, values), added)


def _state_holders(options: Mapping[str, Any]) -> list[Any]:
    """Return each callback, logger, profiler, strategy and plugin, once."""
    holders = {}
    for option in options.values():
        candidates = option if isinstance(option, list | tuple) else [option]
        for each in candidates:
            if hasattr(each, "__dict__") and not isinstance(each, type | Enum):
                holders[id(each)] = each
    return list(holders.values())


def _undo(holder: Any) -> None:
    """Give the object back the attributes that it had before the last fit."""
    changes = vars(holder).pop(_NOTE, None)
    if changes is None:
        return
    # If the fit did not choose a CSVLogger's version, its folder is fixed. A fresh logger would
    # then start by deleting the last fit's file.
    if isinstance(holder, CSVLogger) and "_version" not in changes.earlier:
        return
    vars(holder).update(changes.earlier)
    for name in changes.added:
        vars(holder).pop(name, None)


def _snapshots(holder: Any, holders: list[Any]) -> dict[str, _Snapshot]:
    """Copy each attribute that is the object's own state. A lock or a connection is not."""
    snapshots = {}
    for name, value in vars(holder).items():
        if isinstance(value, _OUTSIDE):
            continue
        fingerprint = _fingerprint(value)
        if fingerprint is None:
            continue
        shared = {id(each): each for each in holders}  # one callback may refer to another
        try:
            snapshots[name] = _Snapshot(copy.deepcopy(value, shared), fingerprint)
        except _COPY_ERRORS:
            continue
    return snapshots


def _changed(holder: Any, before: dict[str, _Snapshot]) -> dict[str, Any]:
    """Return the earlier value of each attribute that has changed. The rest are settings."""
    attributes = vars(holder)
    earlier = {}
    for name, snapshot in before.items():
        if name not in attributes or _fingerprint(attributes[name]) != snapshot.fingerprint:
            earlier[name] = snapshot.value
    return earlier


def _fingerprint(value: Any) -> bytes | None:
    try:
        return cloudpickle.dumps(value)
    except _COPY_ERRORS:
        return None
