"""Random numbers that can be drawn in any order.

Each message has a 64-bit key, which starts a stream of random numbers. Each of the message's draws
has a fixed position in that stream. A draw thus does not depend on the order of events, and two
designs that are run with one seed have common random numbers.

The generator is SplitMix64 (Steele, Lea and Flood, 2014), which can jump straight to any position.
"""

import numpy as np

from somebus_sim.support.compilation import inlined, uint64

_INCREMENT = 0x9E3779B97F4A7C15
_FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9
_SECOND_MULTIPLIER = 0x94D049BB133111EB


def replication_keys(seed: int, replication: int, count: int) -> np.ndarray:
    """Return the keys of `count` streams, which are independent of other replications' streams."""
    sequence = np.random.SeedSequence(seed, spawn_key=(replication,))
    return sequence.generate_state(count, np.uint64)


@inlined
def derived_key(key: int, position: int) -> int:
    """Return the 64 bits at a position of the key's stream. They can be the key of another."""
    bits = uint64(uint64(key) + uint64(position + 1) * uint64(_INCREMENT))
    bits = uint64((bits ^ (bits >> 30)) * uint64(_FIRST_MULTIPLIER))
    bits = uint64((bits ^ (bits >> 27)) * uint64(_SECOND_MULTIPLIER))
    return uint64(bits ^ (bits >> 31))


@inlined
def as_uniform(bits: int) -> float:
    """Turn 64 random bits into a number in [0, 1). A float has room for the top 53 of them."""
    return (bits >> 11) * 2.0**-53


@inlined
def draw(key: int, position: int) -> float:
    """Return the number in [0, 1) at a position of the key's stream."""
    return as_uniform(derived_key(key, position))
