"""What a parameter group of `LevenbergMarquardt` may hold. Every other key is refused."""

import math
from typing import Any

from somebus_sim.support.errors import InputError, warn

Group = dict[str, Any]

# The state of the search lives in the groups, which `state_dict` saves without casting.
STATE = {
    "mu": None,
    "lr": 1.0,  # 1 / μ, for tools that watch a learning rate
    "converged": False,
    "stop_reason": None,
    "is_scaled": False,
    "steps": 0,
    "doublings": 0,
    "curvature": 0.0,
}
# PyTorch writes `param_names`, and Lightning's monitors label a group by its `name`.
_SETTINGS = {"params", "bounds", "damping", "name", "param_names"}
# Options of other optimizers. Turned off, they ask for what this one does anyway.
_MAY_BE_OFF = {"weight_decay", "momentum", "maximize", "differentiable"}
_OF_THE_WHOLE_PROBLEM = {"weights", "loss", "scale", "distributed", "exact"}

NO_LEARNING_RATE = (
    "Levenberg-Marquardt chooses the length of each step itself, so it takes no `lr` and no "
    "learning-rate scheduler; remove them, and use `damping` to set how cautious the first step is"
)


def check_new_group(group: Group) -> None:
    """Raise `InputError` if a group that the user wrote has a key that would have no effect."""
    for key in group:
        if not _is_honoured(group, key):
            raise InputError(_refusal(key))
    if "damping" in group and not 0 < group["damping"] < math.inf:
        raise InputError(f"damping must be positive and finite, not {group['damping']}")


def check_groups(groups: list[Group], written_rate: float) -> None:
    """Raise `InputError` if the groups have been edited in a way that would have no effect.

    Args:
        groups: The optimizer's groups.
        written_rate: The `lr` that the optimizer last wrote into them.
    """
    for group in groups:
        foreign = _foreign_keys(group)
        if foreign:
            raise InputError(_refusal(foreign[0]))
        if group["lr"] != written_rate:
            raise InputError(NO_LEARNING_RATE)
        check_shared(group, groups[0])


def check_shared(group: Group, first: Group) -> None:
    """Raise `InputError` if a group has another damping than the first one."""
    for key in ("damping", "mu"):
        if key in group and group[key] != first[key]:
            raise InputError(
                f"all parameter groups share one `{key}`, but one has {first[key]} and another "
                f"{group[key]}"
            )


def shared_state(first: Group) -> Group:
    """Return what every group has in common with the first."""
    return {key: first[key] for key in ("damping", *STATE)}


def check_saved(groups: list[Group]) -> None:
    """Raise `InputError` if another kind of optimizer saved these groups."""
    if not all("damping" in group and "mu" in group for group in groups):
        raise InputError(
            "this state is not that of a LevenbergMarquardt optimizer; load only the model's "
            "weights, and start a new optimizer"
        )


def learning_rate(mu: float | None) -> float:
    """Return the `lr` that stands for a damping."""
    return 1 / mu if mu else 1.0


def restore_groups(groups: list[Group]) -> None:
    """Complete saved groups, and drop what had no effect on the fit that saved them."""
    dropped: set[str] = set()
    shared = shared_state(STATE | groups[0])
    shared["lr"] = learning_rate(shared["mu"])
    for group in groups:
        for key in _foreign_keys(group):
            del group[key]
            dropped.add(key)
        if group["damping"] != shared["damping"]:
            dropped.add("damping")
        if group.get("lr", 1.0) not in (1.0, shared["lr"]):
            dropped.add("lr")
        group.update(shared)
    if dropped:
        keys = ", ".join(f"`{key}`" for key in sorted(dropped))
        warn(f"the saved fit made no use of {keys} in a parameter group, and goes on as it was")


def _is_honoured(group: Group, key: str) -> bool:
    return key in _SETTINGS or (key in _MAY_BE_OFF and not group[key])


def _foreign_keys(group: Group) -> list[str]:
    return [key for key in group if key not in STATE and not _is_honoured(group, key)]


def _refusal(key: str) -> str:
    if key in ("lr", "initial_lr", "swa_lr"):  # schedulers write the last two
        return NO_LEARNING_RATE
    if key == "weight_decay":
        return (
            "Levenberg-Marquardt takes no `weight_decay`; to add decay × ‖p‖² to the sum of "
            "squares, append `decay**0.5 * p.flatten()` to the residuals"
        )
    if key in _OF_THE_WHOLE_PROBLEM:
        return f"`{key}` applies to all parameters; give it to LevenbergMarquardt, not to a group"
    return f"a parameter group cannot set `{key}`; it takes params, bounds, damping and name"
