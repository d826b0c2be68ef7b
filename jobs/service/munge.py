"""Prove and check who is asking, through MUNGE's own library."""

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager

from somebus_sim.support.errors import InputError

# A credential that was made for anything else, such as Slurm, lacks this payload.
_PURPOSE = b"somebus"
_TTL, _SOCKET, _UID_RESTRICTION = 4, 8, 9  # of munge.h's munge_opt_t
_NO_DAEMON = 6  # EMUNGE_SOCKET
_LIFETIME = 60


@functools.cache
def library() -> ctypes.CDLL:
    """Load libmunge, or raise `InputError`."""
    try:
        munge = ctypes.CDLL("libmunge.so.2")
    except OSError:
        raise InputError("MUNGE is not installed; run this on one of the cluster's nodes") from None
    munge.munge_ctx_create.restype = ctypes.c_void_p
    munge.munge_ctx_strerror.restype = ctypes.c_char_p
    return munge


@contextmanager
def _context(socket: str | None) -> Iterator[tuple[ctypes.c_void_p, ctypes.c_void_p]]:
    """Yield a context, and a pointer to whatever the library allocates for its answer."""
    munge = library()
    context, answer = ctypes.c_void_p(munge.munge_ctx_create()), ctypes.c_void_p()
    try:
        if socket:
            munge.munge_ctx_set(context, _SOCKET, os.fsencode(socket))
        yield context, answer
    finally:
        munge.munge_ctx_destroy(context)
        ctypes.CDLL(None).free(answer)


def credential(socket: str | None, reader: int | None = None) -> str:
    """Return a credential for one request. If `reader` is given, only that user id can use it."""
    with _context(socket) as (context, text):
        munge = library()
        munge.munge_ctx_set(context, _TTL, _LIFETIME)
        if reader is not None:
            munge.munge_ctx_set(context, _UID_RESTRICTION, ctypes.c_uint(reader))
        if munge.munge_encode(ctypes.byref(text), context, _PURPOSE, len(_PURPOSE)):
            raise InputError(
                f"MUNGE cannot vouch for you: {munge.munge_ctx_strerror(context).decode()}"
            )
        return ctypes.string_at(text).decode()


def user_id(text: str, socket: str | None) -> int | None:
    """Return who made a credential, or `None` if it is false, expired or already used."""
    length, user = ctypes.c_int(), ctypes.c_uint()
    with _context(socket) as (context, payload):
        places = map(ctypes.byref, (payload, length, user))
        failure = library().munge_decode(text.encode(), context, *places, None)
        if failure == _NO_DAEMON:
            raise ConnectionError(library().munge_ctx_strerror(context).decode())
        is_ours = not failure and payload and ctypes.string_at(payload, length.value) == _PURPOSE
        return user.value if is_ours else None
