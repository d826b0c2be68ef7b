import math

import numpy as np
import pytest

from somebus_sim import (
    MEASURES,
    Design,
    InputError,
    SomebusWarning,
    analyze,
    simulate,
    simulate_difference,
)

EXACT = Design(nodes=4, threads=2, t_over_r=0.7, topology="1d", transfer="exponential")


def test_intervals_cover_the_exact_values():
    truth, results = analyze(EXACT), [simulate(EXACT, cycles=50_000, seed=s) for s in range(400)]
    for name in MEASURES:
        held = [
            abs(getattr(r, name) - getattr(truth, name)) <= r.half_widths[name] for r in results
        ]
        assert 0.92 <= np.mean(held) <= 0.98


def test_precision_is_reached_or_missed_aloud():
    result = simulate(EXACT, cycles=50_000, precision="2%")
    assert result.precision_met
    assert all(result.half_widths[name] <= 0.02 * getattr(result, name) for name in MEASURES)
    with pytest.warns(SomebusWarning, match="missed the precision after 9"):
        simulate(EXACT, cycles=50_000, precision=1e-4, max_replications=9)
    with pytest.raises(InputError, match="such as 5%"):
        simulate(EXACT, precision=1)


def test_the_default_warm_up_settles_a_slow_design_and_a_short_one_is_flagged():
    design = Design(
        nodes=16,
        threads=8,
        t_over_r=0.5,
        pattern="hot-region",
        topology="1d",
        transfer="exponential",
    )
    result = simulate(design)
    assert result.settled
    assert result.processor_utilization == pytest.approx(
        analyze(design).processor_utilization, rel=0.01
    )
    with pytest.warns(SomebusWarning, match="not settled"):
        assert not simulate(design, warmup=0, cycles=20_000).settled


def test_common_random_numbers_sharpen_a_comparison():
    first, second = (Design(nodes=16, threads=4, t_over_r=t) for t in (0.5, 0.505))
    change, paired = simulate_difference(first, second, cycles=20_000, warmup=0, replications=30)[
        "channel_utilization"
    ]
    with pytest.warns(SomebusWarning):
        alone = simulate(first, cycles=20_000, warmup=0, replications=30).half_widths[
            "channel_utilization"
        ]
    assert paired < 0.7 * math.sqrt(2) * alone
    assert change > 0


def test_percentiles_and_throughput_of_messages_that_never_wait():
    design = Design(
        nodes=4, threads=1, t_over_r=1, topology="1d", transfer="exponential", traffic=np.eye(4)
    )
    result = simulate(design)
    found = [result.latency_p50, result.latency_p90, result.latency_p99, result.throughput]
    assert found == pytest.approx([*(100 * np.log([2, 10, 100])), 4 / 200], rel=0.01)


def test_the_bottleneck_and_the_cost():
    result = simulate(
        Design(nodes=16, threads=2, t_over_r=0.3, pattern="hot-region", hot_size=1 / 16)
    )
    assert result.bottleneck == analyze(result.design).bottleneck == "processor of node 0"
    assert result.to_dict()["hardware_cost"] == 32 + 128
    assert 0.7 < result.cut_through_share < 1
    by_kind = result.servers().groupby("kind")["utilization"].mean()
    assert by_kind["processor"] == pytest.approx(result.processor_utilization)
