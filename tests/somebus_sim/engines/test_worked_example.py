"""A run worked by hand, on the 2 × 2 machine with one message a node.

Nodes 0 1 / 2 3. Node n has channel 2n on its row and 2n + 1 on its column.
"""

import pytest

from somebus_sim import Design
from somebus_sim.engines.reference import Machine
from somebus_sim.rules.measures import measure
from somebus_sim.rules.queues import Window

# message: service time, destination, first and second transfer time, all for its first trip
SCRIPT = {0: (10, 3, 20, 99), 1: (15, 3, 8, 99), 2: (12, 1, 5, 7), 3: (11, 1, 9, 99)}


class Script:
    def service_time(self, message, trip):
        return SCRIPT[message][0] if trip == 0 else 100

    def destination(self, message, trip, source):
        return SCRIPT[message][1]

    def row_first(self, message, trip):
        return True

    def transfer_time(self, message, trip, hop):
        return SCRIPT[message][2 + hop]


class Traced(Machine):
    def __init__(self, window, **options):
        super().__init__(Design(nodes=4, threads=1, t_over_r=1, **options), Script(), window)
        self.trace = []

    def note(self, message, event, place):
        self.trace.append((self.env.now, message, event, place))


def test_trace_with_a_cut_through_and_a_stored_message():
    machine = Traced(Window(0, 100))
    machine.run(100)
    assert machine.trace == [
        *[(0, message, "joins processor", message) for message in range(4)],
        (10, 0, "joins channel", 0),
        (10, 0, "cuts through", 3),  # node 1's column is idle; both are held until 30
        (11, 3, "joins channel", 7),
        (12, 2, "joins channel", 4),  # node 3's column is busy until 20, so it is stored
        (15, 1, "joins channel", 3),  # waits for message 0 until 30
        (17, 2, "joins channel", 7),  # waits for message 3 until 20
        (20, 3, "joins processor", 1),
        (27, 2, "joins processor", 1),
        (30, 0, "joins processor", 3),
        (38, 1, "joins processor", 3),
    ]


def test_measures_of_the_trace():
    assert measure(Traced(Window(0, 100)).run(100)) == pytest.approx(
        {
            "channel_utilization": (20 + 20 + 9 + 5 + 8 + 7) / (8 * 100),
            "channel_waiting_time": (15 + 3) / 6,
            "network_latency": (20 + 23 + 15 + 9) / 4,
            "processor_utilization": (10 + 15 + 12 + 11 + 80 + 70) / (4 * 100),
            "input_waiting_time": 0,
        }
    )


def test_the_warm_up_is_left_out():
    measures = measure(Traced(Window(25, 100)).run(100))
    assert measures["channel_utilization"] == pytest.approx((5 + 5 + 8 + 2) / (8 * 75))
    assert measures["channel_waiting_time"] == 15
    assert measures["network_latency"] == pytest.approx((20 + 23 + 15) / 3)


def test_without_bypass_every_message_is_stored_at_the_corner():
    machine = Traced(Window(0, 100), bypass=False)
    machine.run(100)
    assert (30, 0, "joins channel", 3) in machine.trace
    assert all(event != "cuts through" for _, _, event, _ in machine.trace)
