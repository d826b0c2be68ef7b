"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = Path(os.environ.get("SOMEBUS_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
PUBLISHED = DATA / "opnet/optical_interconnection_network.csv"
SIX_LOGS = ("KTH", "CTC", "LANL", "HPC2N", "SDSC", "RICC")
STORED = Path(tempfile.gettempdir(), "somebus-benchmarks")


def archive_log(name: str) -> Path:
    return next(DATA.glob(f"swf/{name}*"))


def design_spaces():
    """Yield the name, the inputs and the run times of each real design space."""
    import pandas as pd

    for path in sorted(DATA.glob("design-spaces/*.csv")):
        runs = pd.read_csv(path).query("time > 0")
        yield (
            path.stem,
            runs.drop(columns=["time", "logic"], errors="ignore"),
            runs["time"].to_numpy(),
        )


def somebus(*arguments: object) -> tuple[float, float]:
    """Run a command, and return its seconds and the peak gigabytes of its largest process."""
    started = time.perf_counter()
    command = [Path(sys.executable).with_name("somebus"), *map(str, arguments)]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: somebus {' '.join(map(str, arguments))}")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def stored(name: str, compute):
    """Return what `compute` returns, or what it returned under this name in an earlier run."""
    path = STORED / f"{name}.json"
    if not path.exists():
        STORED.mkdir(exist_ok=True)
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def run_parts(*parts) -> None:
    """Run the functions that the command line names, or all of them."""
    named = {part.__name__: part for part in parts}
    sys.stdout.reconfigure(line_buffering=True)
    for name in sys.argv[1:] or named:
        print(f"\n== {name}")
        named[name]()
