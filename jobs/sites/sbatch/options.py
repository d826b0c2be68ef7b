"""Read the values of sbatch's options, which have spellings of their own."""

import math
import re
from collections.abc import Mapping

from somebus_sim.support.errors import InputError


class Options:
    """sbatch's options by their long names. A value that it would refuse raises `InputError`."""

    def __init__(self, stated: Mapping[str, str]) -> None:
        self.stated = stated

    def _match(self, name: str, pattern: str, example: str) -> re.Match[str] | None:
        if name not in self.stated:
            return None
        if not (match := re.fullmatch(pattern, self.stated[name], re.ASCII | re.IGNORECASE)):
            raise InputError(
                f"--{name} takes a value such as {example}, not {self.stated[name][:40]!r}"
            )
        return match

    def count(self, name: str) -> int:
        """Return a positive count, or 0 if it is not given."""
        match = self._match(name, r"0*([1-9]\d{0,7})(k?)", "4")
        return int(match[1]) * (1024 if match[2] else 1) if match else 0

    def nodes(self) -> tuple[int, float]:
        """Return the fewest and the most nodes, which are 0 and infinity if not given."""
        match = self._match("nodes", r"([1-9]\d{0,6})(?:-(\d{1,7}))?", "2 or 2-4")
        if match and int(match[2] or match[1]) < int(match[1]):
            raise InputError(f"--nodes={match[0]} must name the smaller number first")
        return (int(match[1]), int(match[2] or match[1])) if match else (0, math.inf)

    def megabytes(self, name: str) -> float | None:
        """Return a size of memory. 0 stands for all of a node's."""
        match = self._match(name, r"(\d{1,12})(?:([kmgt])b?)?", "512M or 4G, with no fraction")
        return (
            math.ceil(int(match[1]) * 1024.0 ** ("kmgt".index((match[2] or "m").lower()) - 1))
            if match
            else None
        )

    def seconds(self, name: str = "time") -> float | None:
        """Return the limit, rounded up to minutes. A plain number is minutes, and 0 is none."""
        if self.stated.get(name, "").lower() in ("unlimited", "infinite", "-1"):
            return math.inf
        pattern = r"(?:(\d{1,5})-)?(\d{1,8}(?::\d{1,8}){0,2})"
        if not (match := self._match(name, pattern, "90 (minutes), 2:00:00 or 1-12")):
            return None
        parts = [int(part) for part in match[2].split(":")]
        units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        seconds = 86_400 * int(match[1] or 0) + sum(map(math.prod, zip(parts, units, strict=False)))
        return 60 * math.ceil(seconds / 60) or math.inf

    def last_task(self) -> int:
        """Return an array's highest index, or 0 for a plain job."""
        span = r"\d{1,9}(?:-\d{1,9}(?::[1-9]\d{0,8})?)?"
        match = self._match("array", rf"\[?({span}(?:,{span})*)\]?(?:%\d+)?", "0-99, or 1,3,5%2")
        spans = [
            [*map(int, re.split("[-:]", each)[:2])]
            for each in (match[1] if match else "0").split(",")
        ]
        if any(ends[0] > ends[-1] for ends in spans):
            raise InputError("--array must name the smaller number of a range first")
        return max(ends[-1] for ends in spans)

    def other_resources(self) -> set[str]:
        """Return the names of what `--gres` asks for, apart from GPUs."""
        items = self.stated.get("gres", "").split(",")
        return {re.sub("^gres[:/]", "", item).split(":")[0] for item in items} - {"", "gpu", "none"}

    def gpus(self, name: str) -> tuple[str, int]:
        """Return the type and the count in an option such as `--gpus=a100:2` or `--gres=gpu:2`."""
        kind, total = "", 0
        for item in filter(None, self.stated.get(name, "").split(",")):
            words = re.sub("^gres[:/]", "", item).split(":")
            if name == "gres" and words.pop(0) != "gpu":
                continue
            has_count = bool(words and re.fullmatch(r"[0-9]{1,7}", words[-1]))
            if len(words) > 1 + has_count or (name != "gres" and not has_count):
                example = "gpu:2" if name == "gres" else "2 or a100:2"
                raise InputError(f"--{name} takes a value such as {example}, not {item[:40]!r}")
            total += int(words.pop()) if has_count else 1
            kind = words[0] if words else kind
        return kind, total
