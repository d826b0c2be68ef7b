"""What the service's processes are told when they start."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class WorkerOptions:
    """The arguments of `serve` that the worker needs. `reading` is for `read_log`."""

    state: str
    interval: float = 30.0
    timeout: float = 30.0
    since: str = "90d"
    demo: list[str] = field(default_factory=list)
    reading: dict[str, Any] = field(default_factory=dict)
    now: str | None = None
    speed: float = 1.0
    seed: int = 0
    workers: int = 1
