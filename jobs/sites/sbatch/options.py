"""Read the values of sbatch's options, which have spellings of their own."""

import math
import re
from collections.abc import Mapping

from somebus_sim.support.errors import InputError

MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")  # a job may give only one of them
_MEGABYTES = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
# The patterns bound each number's digits, since the values may come from a request over HTTP.
_COUNT = r"0*([1-9]\d{0,7})(k?)"
_NODES = r"([1-9]\d{0,6})(?:-(\d{1,7}))?"
_MEMORY = r"(\d{1,12})(?:([kmgt])b?)?"
_TIME = r"(?:(\d{1,5})-)?(\d{1,8}(?::\d{1,8}){0,2})"
_TASK_RANGE = r"\d{1,9}(?:-\d{1,9}(?::[1-9]\d{0,8})?)?"
_ARRAY = rf"\[?({_TASK_RANGE}(?:,{_TASK_RANGE})*)\]?(?:%\d+)?"


class Options:
    """sbatch's options by their long names. A value that it would refuse raises `InputError`."""

    def __init__(self, stated: Mapping[str, str]) -> None:
        self.stated = stated

    def count(self, name: str) -> int:
        """Return a positive count, or 0 if it is not given. `2k` is 2048."""
        match = self._match(name, _COUNT, example="4")
        if match is None:
            return 0
        digits, suffix = match.groups()
        return int(digits) * 1024 if suffix else int(digits)

    def nodes(self) -> tuple[int, float]:
        """Return the fewest and the most nodes, which are 0 and infinity if not given."""
        match = self._match("nodes", _NODES, example="2 or 2-4")
        if match is None:
            return 0, math.inf
        fewest = int(match[1])
        most = int(match[2] or fewest)
        if most < fewest:
            raise InputError(f"--nodes={match[0]} must name the smaller number first")
        return fewest, most

    def megabytes(self, name: str) -> float | None:
        """Return a size of memory, or `None` if it is not given. 0 stands for all of a node's."""
        match = self._match(name, _MEMORY, example="512M or 4G, with no fraction")
        if match is None:
            return None
        unit = (match[2] or "m").lower()
        return math.ceil(int(match[1]) * _MEGABYTES[unit])

    def seconds(self, name: str = "time") -> float | None:
        """Return a time limit, rounded up to whole minutes, or `None` if it is not given.

        After a count of days, as in `1-12`, the first number is hours. So it is in `2:30:00`.
        Otherwise it is minutes. A limit of 0 is no limit.
        """
        if self.stated.get(name, "").lower() in ("unlimited", "infinite", "-1"):
            return math.inf
        match = self._match(name, _TIME, example="90 (minutes), 2:00:00 or 1-12")
        if match is None:
            return None
        days, clock = match.groups()
        numbers = [int(text) for text in clock.split(":")]
        units = (3600, 60, 1) if days or len(numbers) == 3 else (60, 1)
        seconds = 86_400 * int(days or 0)
        seconds += sum(number * unit for number, unit in zip(numbers, units, strict=False))
        if seconds == 0:
            return math.inf
        return 60 * math.ceil(seconds / 60)

    def last_task(self) -> int:
        """Return an array's highest index, or 0 for a plain job."""
        match = self._match("array", _ARRAY, example="0-99, or 1,3,5%2")
        if match is None:
            return 0
        highest = 0
        for task_range in match[1].split(","):
            without_step = task_range.partition(":")[0]
            first, _, last = without_step.partition("-")
            if last and int(last) < int(first):
                raise InputError("--array must name the smaller number of a range first")
            highest = max(highest, int(last or first))
        return highest

    def other_resources(self) -> set[str]:
        """Return the names of the generic resources that `--gres` asks for, apart from GPUs."""
        names = {_parts(item)[0] for item in self.stated.get("gres", "").split(",")}
        return names - {"", "gpu", "none"}

    def gpus(self, name: str) -> tuple[str, int]:
        """Return the type and the count in an option such as `--gpus=a100:2` or `--gres=gpu:2`."""
        gpu_type = ""
        total = 0
        for item in filter(None, self.stated.get(name, "").split(",")):
            parts = _parts(item)
            if name == "gres":
                resource, *parts = parts
                if resource != "gpu":
                    continue
            has_count = bool(parts and re.fullmatch(r"[0-9]{1,7}", parts[-1]))
            types = parts[:-1] if has_count else parts
            # Only --gres may leave the count out, which then is 1.
            if len(types) > 1 or (name != "gres" and not has_count):
                example = "gpu:2" if name == "gres" else "2 or a100:2"
                raise _bad_value(name, item, example)
            total += int(parts[-1]) if has_count else 1
            if types:
                gpu_type = types[0]
        return gpu_type, total

    def _match(self, name: str, pattern: str, example: str) -> re.Match[str] | None:
        """Match an option's value, or return `None` if the option is not given."""
        if name not in self.stated:
            return None
        match = re.fullmatch(pattern, self.stated[name], re.ASCII | re.IGNORECASE)
        if match is None:
            raise _bad_value(name, self.stated[name], example)
        return match


def _parts(item: str) -> list[str]:
    """Split a resource such as `gres/gpu:a100:2` into `gpu`, `a100` and `2`."""
    return re.sub("^gres[:/]", "", item).split(":")


def _bad_value(name: str, value: str, example: str) -> InputError:
    return InputError(f"--{name} takes a value such as {example}, not {value[:40]!r}")
