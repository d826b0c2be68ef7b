"""Open an Optuna storage: a journal file, or a database."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy
from optuna.storages import BaseStorage, InMemoryStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock

from somebus_sim.support.errors import InputError, missing_extra
from somebus_sim.support.outputs import StrPath

# How long to wait for a server, or before breaking the lock of a process that has died.
_TIMEOUT_SECONDS = 5
# Processes that start together race to create a database's tables, and the losers try again.
_RETRIES = 3
_SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
# A database's URL without the `:` or a `/` of its `://`. It would be taken for a file's name.
_MISTYPED_URL = re.compile(r"(postgres|mysql|sqlite)[\w+]*(:(?!//)|//)", re.IGNORECASE)
_DATABASE_FAULTS = (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)
# How every line of an Optuna journal begins.
_JOURNAL_START = b'{"op_code"'


def without_password(location: StrPath | None) -> str | None:
    """Return a storage's path or URL as text that is safe to show, with any password masked."""
    if location is None:
        return None
    # A password stands either between the user and the host, or among the options.
    text = re.sub(r"(://[^:/]*):.*@", r"\1:***@", str(location), flags=re.DOTALL)
    return re.sub(r"(?i)((?:password|passwd|pwd)=)[^&]*", r"\1***", text)


@contextmanager
def open_storage(location: StrPath | None) -> Iterator[BaseStorage]:
    """Open the storage at a database URL, SQLite file or journal file, or in memory for `None`.

    A storage error, whether on opening or inside the block, is raised as an `InputError`.
    """
    if _MISTYPED_URL.match(str(location)):
        raise InputError("write the storage's URL as postgresql://USER@HOST/NAME or sqlite:///FILE")
    try:
        with ExitStack() as stack:
            yield _open(location, stack)
    except _DATABASE_FAULTS as error:
        driver_error = getattr(error, "orig", None) or error
        first_line = str(driver_error).strip().partition("\n")[0]
        raise _unusable(location, first_line) from None
    except OSError as error:
        raise _unusable(location, error.strerror or str(error)) from None


def _open(location: StrPath | None, cleanup: ExitStack) -> BaseStorage:
    if location is None:
        return InMemoryStorage()
    if "://" in str(location):
        database = _open_database(str(location))
    elif Path(location).suffix in _SQLITE_SUFFIXES:
        database = _open_database(f"sqlite:///{location}")
    else:
        return _open_journal(Path(location))
    cleanup.callback(database.engine.dispose)
    return database


def _unusable(location: StrPath | None, cause: str) -> InputError:
    # A driver that misreads the URL may quote pieces of the password in its message.
    password = re.search(r"://[^:/]*:(.*)@", str(location))
    if password:
        for piece in re.findall(r"\w+", password[1]):
            cause = re.sub(rf"\b{piece}\b", "***", cause)
    return InputError(
        f"cannot use the storage {without_password(location)}: {without_password(cause)}. Finished "
        "trials are kept; check the address, the server and the free space, and run the same "
        "command again"
    )


def _open_database(url: str) -> RDBStorage:
    url = re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", url)
    is_remote = url.startswith(("postgresql", "mysql"))
    options = {"connect_args": {"connect_timeout": _TIMEOUT_SECONDS}} if is_remote else {}
    _check_connection(url, options)
    for _ in range(_RETRIES):
        with suppress(*_DATABASE_FAULTS, AssertionError, RuntimeError):
            return RDBStorage(url, options)
        time.sleep(1)
    return RDBStorage(url, options)


def _check_connection(url: str, options: dict[str, Any]) -> None:
    """Connect once, so that a missing driver or server is reported without any retries."""
    try:
        engine = sqlalchemy.create_engine(url, **options)
    except ImportError as error:
        if url.startswith("postgresql+psycopg:"):
            raise missing_extra("a PostgreSQL storage", "postgres") from None
        raise InputError(
            f"the storage {without_password(url)} needs a driver: pip install {error.name}"
        ) from None
    except ValueError:
        raise _unusable(url, "it is no database URL") from None
    engine.connect().close()
    engine.dispose()


def _open_journal(path: Path) -> JournalStorage:
    """Open or create a journal file, without the half line that a full disk may have left."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = JournalFileSymlinkLock(str(path.resolve()), grace_period=_TIMEOUT_SECONDS)
    with path.open("a+b") as file:
        lock.acquire()
        try:
            file.seek(0)
            content = file.read()
            # The file may be empty, or may end within the start of its first line.
            if not _JOURNAL_START.startswith(content[: len(_JOURNAL_START)]):
                raise InputError(f"{path} is not an Optuna journal; give `storage=` a new file")
            file.truncate(content.rfind(b"\n") + 1)
        finally:
            lock.release()
    return JournalStorage(JournalFileBackend(str(path), lock))
