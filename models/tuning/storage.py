"""Open an Optuna storage: a journal file, or a database."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
import sqlalchemy
from optuna.storages import BaseStorage, InMemoryStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock

from somebus_sim.support.errors import InputError, missing_extra
from somebus_sim.support.outputs import StrPath

_TIMEOUT = 5  # seconds to wait for a server, or before breaking a dead process's lock
_DATABASE_FAULTS = (sqlalchemy.exc.SQLAlchemyError, optuna.exceptions.StorageInternalError)


def shown(place: StrPath | None) -> str | None:
    """Return a storage's path or URL as text that is safe to show, with any password masked."""
    if place is None:
        return None
    text = re.sub(r"(://[^:/]*):.*@", r"\1:***@", str(place), flags=re.DOTALL)
    return re.sub(r"(?i)((?:password|passwd|pwd)=)[^&]*", r"\1***", text)


@contextmanager
def open_storage(place: StrPath | None) -> Iterator[BaseStorage]:
    """Open the storage at a database URL, SQLite file or journal file, or in memory for `None`.

    A storage error, whether on opening or inside the block, is raised as an `InputError`.
    """
    if re.match(r"(?i)(postgres|mysql|sqlite)[\w+]*(:(?!//)|//)", str(place)):
        raise InputError("write the storage's URL as postgresql://USER@HOST/NAME or sqlite:///FILE")
    try:
        if place is None:
            yield InMemoryStorage()
        elif "://" in str(place) or Path(place).suffix in (".db", ".sqlite", ".sqlite3"):
            database = _database(str(place) if "://" in str(place) else f"sqlite:///{place}")
            try:
                yield database
            finally:
                database.engine.dispose()
        else:
            yield _journal(Path(place))
    except _DATABASE_FAULTS as error:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        raise _unusable(place, cause) from None
    except OSError as error:
        raise _unusable(place, error.strerror or str(error)) from None


def _unusable(place: StrPath | None, cause: str) -> InputError:
    # A driver that misreads the URL may quote pieces of the password in its message.
    secret = re.search(r"://[^:/]*:(.*)@", str(place))
    for part in re.findall(r"\w+", secret[1] if secret else ""):
        cause = re.sub(rf"\b{part}\b", "***", cause)
    return InputError(
        f"cannot use the storage {shown(place)}: {shown(cause)}. Finished trials are kept; "
        "check the address, the server and the free space, and run the same command again"
    )


def _database(url: str) -> RDBStorage:
    url = re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", url)
    is_remote = url.startswith(("postgresql", "mysql"))
    options = {"connect_args": {"connect_timeout": _TIMEOUT}} if is_remote else {}
    try:
        probe = sqlalchemy.create_engine(url, **options)
    except ImportError as error:
        if url.startswith("postgresql+psycopg:"):
            raise missing_extra("a PostgreSQL storage", "postgres") from None
        raise InputError(
            f"the storage {shown(url)} needs a driver: pip install {error.name}"
        ) from None
    except ValueError:
        raise _unusable(url, "it is no database URL") from None
    probe.connect().close()
    probe.dispose()
    for _ in range(3):  # processes that start together race to create the tables
        with suppress(*_DATABASE_FAULTS, AssertionError, RuntimeError):
            return RDBStorage(url, options)
        time.sleep(1)
    return RDBStorage(url, options)


def _journal(path: Path) -> JournalStorage:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = JournalFileSymlinkLock(str(path.resolve()), grace_period=_TIMEOUT)
    with path.open("a+b") as file:
        lock.acquire()
        try:
            file.seek(0)
            if not b'{"op_code"'.startswith((content := file.read())[:10]):
                raise InputError(f"{path} is not an Optuna journal; give --storage a new file")
            file.truncate(content.rfind(b"\n") + 1)  # a full disk can leave half a line
        finally:
            lock.release()
    return JournalStorage(JournalFileBackend(str(path), lock))
