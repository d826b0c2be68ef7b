"""A wrong entry in a registry gets a message that says what is expected."""

import pytest

from somebus_sim import MODES, PATTERNS, TOPOLOGIES, InputError
from somebus_sim.experiments import SIMULATORS, Simulator
from somebus_sim.models import MODELS


@pytest.mark.parametrize(
    ("registry", "entry", "expected"),
    [
        (MODES, lambda: None, "Mode"),
        (MODES, {"replies": True}, "Mode"),
        (PATTERNS, [0, 1], "function"),
        (TOPOLOGIES, "mesh", "subclass of Topology"),
        (SIMULATORS, Simulator, "an instance of a subclass of Simulator"),
        (SIMULATORS, print, "an instance of a subclass of Simulator"),
        (MODELS, 3, "ModelSpec"),
    ],
)
def test_a_wrong_entry_is_refused_however_it_is_added(registry, entry, expected):
    for add in (
        lambda: registry.__setitem__("mine", entry),
        lambda: registry.update(mine=entry),
        lambda: registry.setdefault("mine", entry),
        lambda: registry.__ior__({"mine": entry}),
    ):
        with pytest.raises(InputError, match=expected):
            add()
    assert "mine" not in registry


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [({"inputs": "size"}, "a tuple"), ({"measures": ("speed",)}, "least and greatest values")],
)
def test_a_wrong_attribute_of_a_simulator_is_refused(attributes, expected):
    with pytest.raises(InputError, match=expected):
        type("Mine", (Simulator,), attributes)
