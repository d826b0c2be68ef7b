"""Lock a file against other processes."""

import errno
from pathlib import Path

import filelock

# Lustre without its flock option and NFS without its lock daemon answer with these.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def try_lock(path: Path) -> filelock.BaseFileLock | None:
    """Return a lock that is held, or `None` if this file system has no locks.

    Raises:
        filelock.Timeout: Another process holds it.
    """
    # A lock that is only a file would outlive a killed job, and block its resumption elsewhere.
    lock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(blocking=False)
    except OSError as error:
        if error.errno in _UNSUPPORTED:
            return None
        raise
    return lock
