"""What the worker and the retraining process are told when they start."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class WorkerOptions:
    """The arguments of `serve` that the worker needs. They are sent to it as JSON."""

    state: str
    interval: float = 30.0
    timeout: float = 30.0
    since: str = "90d"
    demo: str | None = None
    reading: dict[str, Any] = field(default_factory=dict)
    now: str | None = None
    speed: float = 1.0
    seed: int = 0
    workers: int = 1
