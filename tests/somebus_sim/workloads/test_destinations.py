import numpy as np
import pytest

from somebus_sim import Design
from somebus_sim.workloads.destinations import destination_table, pick_destination


def test_a_quarter_of_hot_region_messages_aim_at_the_first_eighth():
    design = Design(nodes=20, threads=1, t_over_r=1, pattern="hot-region", topology="1d")
    table = destination_table(design)
    targets = [pick_destination(table, 7, (step + 0.5) / 24_000) for step in range(24_000)]
    expected = [0.25 / 3 + 0.75 / 20] * 3 + [0.75 / 20] * 17
    assert np.bincount(targets) / 24_000 == pytest.approx(expected, abs=1e-4)
