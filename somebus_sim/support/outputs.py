"""Write output files atomically, so that a failed run leaves earlier results intact."""

import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from somebus_sim import __version__
from somebus_sim.support.errors import InputError, warn
from somebus_sim.support.locks import try_lock
from somebus_sim.support.tables.files.formulas import protected

if TYPE_CHECKING:
    import pandas as pd

StrPath = str | PathLike[str]
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


@contextmanager
def claim(
    out: StrPath | None, files: Iterable[str] = (), inputs: Iterable[object] = ()
) -> Iterator[None]:
    """Lock an output for the length of a run, and fail at once if it could not be written.

    Args:
        out: The output file or folder. With `None`, nothing is done.
        files: The names of the files to be written in the folder. Without any, `out` is a file.
        inputs: The run's inputs, which must not be overwritten. Any that are not paths are ignored.
    """
    if out is None:
        yield
        return
    out = Path(out)
    files = list(files)
    targets = [out / name for name in files] or [out]
    _check_targets(targets, inputs)
    if files and out.exists() and not out.is_dir():
        raise InputError(f"the output {out} is a file, but a folder is needed")
    with ExitStack() as locks:
        held = [locks.enter_context(_locked(target.resolve(), out)) for target in targets]
        if not all(held):
            warn(f"the file system of {out} has no locks, so let only one run at a time write it")
        yield


@contextmanager
def _locked(target: Path, out: Path) -> Iterator[bool]:
    path = target.with_name(f".{target.name}.lock")
    created = [folder for folder in path.parents if not folder.exists()]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = try_lock(path)
    except filelock.Timeout:
        raise InputError(f"another run is writing {out}; wait for it, or change `out=`") from None
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    try:
        yield lock is not None
    finally:
        if os.name == "posix":  # Windows cannot delete an open file; there filelock does it later
            path.unlink(missing_ok=True)
        if lock is not None:
            lock.release()
        for folder in created:
            if not any(folder.iterdir()):
                folder.rmdir()


def _check_targets(targets: list[Path], inputs: Iterable[object]) -> None:
    sources = [Path(each) for each in inputs if isinstance(each, str | PathLike)]
    for target in filter(Path.exists, targets):
        if any(source.exists() and source.samefile(target) for source in sources):
            raise InputError(f"the output {target} is also an input; change `out=`")
        if not target.is_file():
            kind = "a folder" if target.is_dir() else "a device or pipe"
            raise InputError(f"the output {target} is {kind}, but a file is needed")


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write each content to a temporary file, and rename them only once all are complete."""
    drafts = {}
    try:
        for path, content in contents.items():
            real = path.resolve()
            drafts[real] = _draft_of(real)
            with drafts[real].open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _draft_of(path: Path) -> Path:
    """Return the hidden file beside `path` that is written first."""
    return path.with_name(f".{path.name}.part")


def write_table(table: "pd.DataFrame", out: StrPath | None) -> None:
    """Write a table to the CSV file `out`, if one is given."""
    if out is not None:
        write_files({Path(out): csv_text(table)})


@contextmanager
def table_writer(out: StrPath | None) -> Iterator[Callable[["pd.DataFrame"], None]]:
    """Yield a function that adds rows to the CSV file `out`, which appears only once complete."""
    if out is None:
        yield lambda rows: None
        return
    real = Path(out).resolve()
    draft = _draft_of(real)

    def add(rows: "pd.DataFrame") -> None:
        header, _, body = csv_text(rows).partition("\n")
        if file.tell() == 0:
            file.write(header + "\n")
        file.write(body)

    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield add
            file.flush()
            os.fsync(file.fileno())
        draft.replace(real)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def write_folder(out: StrPath, names: Iterable[str], *contents: Any) -> None:
    """Write one content to each of `names` in a folder. A data frame is written as CSV."""
    texts = (each if isinstance(each, str | bytes) else csv_text(each) for each in contents)
    write_files({Path(out, name): text for name, text in zip(names, texts, strict=True)})


def csv_text(frame: "pd.DataFrame") -> str:
    """Return a data frame as CSV, with text escaped so that no spreadsheet runs it as a formula.

    Arrow writes the rows, because it is far quicker than pandas.
    """
    import pyarrow.csv

    columns = {}
    quoting = "none"  # otherwise Arrow quotes every text
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind not in "fiu":
            codes, texts = column.map(str, na_action="ignore").astype(object).factorize()
            if any(map(_NEEDS_QUOTES.search, texts)):
                quoting = "needed"
            safe = pyarrow.array([protected(text) for text in texts], pyarrow.large_string())
            column = safe.take(pyarrow.array(codes, mask=codes < 0))
        columns[str(position)] = pyarrow.array(column)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    body = io.BytesIO()
    pyarrow.csv.write_csv(pyarrow.table(columns), body, options)
    header = frame.head(0).rename(columns=protected).to_csv(index=False, lineterminator="\n")
    return header + body.getvalue().decode()


def provenance(command: str, settings: Mapping[str, Any]) -> str:
    """Return the text of `run.json`, which records the command, version and settings of a run."""
    record = {"command": command, "version": __version__, **settings}
    return json.dumps(record, indent=2, default=str) + "\n"
