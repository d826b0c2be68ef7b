"""What a command printed."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

SOMEBUS = Path(sys.executable).with_name("somebus")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        return self.status == 2 and not self.out and all(word in self.err for word in words)
