"""The simulator against queueing theory and an independent model."""

import pytest

from somebus_sim import MEASURES, Design, simulate
from support.plain_model import PlainModel


@pytest.mark.parametrize(
    ("nodes", "threads", "t_over_r", "utilization", "channel_wait", "input_wait", "cycles"),
    [(16, 4, 0.5, 0.78119, 31.711, 330.33, 10**6), (64, 6, 1.0, 0.75147, 299.22, 299.22, 400_000)],
)
def test_exact_mean_value_analysis(
    nodes, threads, t_over_r, utilization, channel_wait, input_wait, cycles
):
    design = Design(
        nodes=nodes, threads=threads, t_over_r=t_over_r, topology="1d", transfer="exponential"
    )
    result = simulate(design, cycles=cycles, replications=4).to_dict()
    latency = channel_wait + 100 * t_over_r
    exact = [utilization * t_over_r, channel_wait, latency, utilization, input_wait]
    assert [result[name] for name in MEASURES] == pytest.approx(exact, rel=0.02)


@pytest.mark.parametrize("pattern", ["uniform", "hot-region", "bit-reverse", "perfect-shuffle"])
@pytest.mark.parametrize("topology", ["1d", "2d"])
def test_littles_law(topology, pattern):
    design = Design(nodes=16, threads=3, t_over_r=0.7, pattern=pattern, topology=topology)
    result = simulate(design, cycles=100_000)
    round_time = result.input_waiting_time + 100 + result.network_latency
    assert result.processor_utilization / 100 * round_time == pytest.approx(3, rel=0.02)


def test_littles_law_with_replies():
    design = Design(nodes=16, threads=3, t_over_r=0.7, mode="client-server", topology="1d")
    result = simulate(design, cycles=300_000)
    # Latency would not do here: it holds the wait at the server, which exceeds that at the client.
    trip_time = result.input_waiting_time + 100 + result.channel_waiting_time + 70
    assert result.processor_utilization / 100 * trip_time == pytest.approx(3, rel=0.02)


@pytest.mark.parametrize("transfer", ["uniform", "exponential", "constant"])
@pytest.mark.parametrize(("topology", "channels", "hops"), [("1d", 1, 1), ("2d", 2, 1 + 9 / 16)])
def test_utilization_law(topology, channels, hops, transfer):
    design = Design(nodes=16, threads=4, t_over_r=0.6, topology=topology, transfer=transfer)
    result = simulate(design, cycles=200_000)
    expected = result.processor_utilization * 0.6 * hops / channels
    assert result.channel_utilization == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(("replies", "bypass"), [(False, True), (True, True), (False, False)])
def test_the_2d_machine_matches_an_independent_model(replies, bypass):
    mode = "client-server" if replies else "asynchronous"
    design = Design(
        nodes=9, threads=3, t_over_r=1, mode=mode, transfer="exponential", bypass=bypass
    )
    result = simulate(design, cycles=3 * 10**6).to_dict()
    plain = PlainModel(9, 3, 1, "2d", replies, bypass).measure(5000, 3 * 10**6)
    assert {name: result[name] for name in MEASURES} == pytest.approx(plain, rel=0.03)
