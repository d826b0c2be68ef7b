"""Prove and check who is asking, through MUNGE's own library.

MUNGE is the authentication service that Slurm clusters already run. Its daemon gives a process a
credential that names the process's user, and any daemon of the cluster can check that credential.
"""

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager

from somebus_sim.support.errors import InputError

# A credential that was made for anything else, such as Slurm, lacks this payload.
_PAYLOAD = b"somebus"
_LIFETIME = 60  # seconds; a credential is sent as soon as it is made

# These have the names and the values that munge.h gives them.
_MUNGE_OPT_TTL = 4
_MUNGE_OPT_SOCKET = 8
_MUNGE_OPT_UID_RESTRICTION = 9
_EMUNGE_SOCKET = 6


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
    """Yield a context, and a pointer for the answer that the library allocates. Then free both."""
    munge = library()
    context = ctypes.c_void_p(munge.munge_ctx_create())
    answer = ctypes.c_void_p()
    try:
        if socket:
            munge.munge_ctx_set(context, _MUNGE_OPT_SOCKET, os.fsencode(socket))
        yield context, answer
    finally:
        munge.munge_ctx_destroy(context)
        ctypes.CDLL(None).free(answer)


def credential(socket: str | None, reader: int | None = None) -> str:
    """Return a credential for one request.

    Args:
        socket: The daemon's socket, if it is not MUNGE's default.
        reader: The id of the only user who can decode the credential. By default anybody can.
    """
    munge = library()
    with _context(socket) as (context, text):
        munge.munge_ctx_set(context, _MUNGE_OPT_TTL, _LIFETIME)
        if reader is not None:
            munge.munge_ctx_set(context, _MUNGE_OPT_UID_RESTRICTION, ctypes.c_uint(reader))
        failure = munge.munge_encode(ctypes.byref(text), context, _PAYLOAD, len(_PAYLOAD))
        if failure:
            cause = munge.munge_ctx_strerror(context).decode()
            raise InputError(f"MUNGE cannot vouch for you: {cause}")
        return ctypes.string_at(text).decode()


def user_id(text: str, socket: str | None) -> int | None:
    """Return who made a credential, or `None` if it is false, expired or already used."""
    munge = library()
    length = ctypes.c_int()
    user = ctypes.c_uint()
    with _context(socket) as (context, payload):
        failure = munge.munge_decode(
            text.encode(),
            context,
            ctypes.byref(payload),
            ctypes.byref(length),
            ctypes.byref(user),
            None,  # the group is not needed
        )
        if failure == _EMUNGE_SOCKET:
            raise ConnectionError(munge.munge_ctx_strerror(context).decode())
        if failure or not payload or ctypes.string_at(payload, length.value) != _PAYLOAD:
            return None
        return user.value
