"""What a parameter group of `LevenbergMarquardt` may hold. Every other key is refused."""

import math
from typing import Any

from somebus_sim.support.errors import InputError, warn

Group = dict[str, Any]

# The state of the search. It lives in the groups, because `load_state_dict` casts any other state
# to the parameters' type. Saved states and checkpoints hold these keys.
INITIAL_STATE = {
    "mu": None,  # the damping of the next step, or None to derive it from `damping`
    "lr": 1.0,  # 1 / μ, for tools that watch a learning rate
    "converged": False,
    "stop_reason": None,
    "is_scaled": False,  # whether each parameter is damped in a unit of its own
    "steps": 0,  # how often `step` was called; it seeds the sample of rows
    "doublings": 0,  # how often the sample of rows was doubled
    "curvature": 0.0,  # the largest diagonal entry of JᵀJ in the last step
}
# PyTorch writes `param_names`, and Lightning's monitors label a group by its `name`.
_SETTINGS = {"params", "bounds", "damping", "name", "param_names"}
# Options of other optimizers. Turned off, they ask for what this one does anyway.
_MAY_BE_OFF = {"weight_decay", "momentum", "maximize", "differentiable"}
# Arguments of the optimizer that cannot differ between groups.
_OF_THE_WHOLE_PROBLEM = {"weights", "loss", "scale", "distributed", "exact"}

NO_LEARNING_RATE = (
    "Levenberg-Marquardt chooses the length of each step itself, so it takes no `lr` and no "
    "learning-rate scheduler; remove them, and use `damping` to set how cautious the first step is"
)


def check_positive(name: str, value: float) -> None:
    """Raise `InputError` unless a setting is positive and finite."""
    if not 0 < value < math.inf:
        raise InputError(f"{name} must be positive and finite, not {value}")


def check_new_group(group: Group) -> None:
    """Raise `InputError` if a group that the user wrote has a key that would have no effect."""
    for key in group:
        if not _is_honoured(group, key):
            raise InputError(_refusal(key))
    if "damping" in group:
        check_positive("damping", group["damping"])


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
        check_same_damping(group, groups[0])


def check_same_damping(group: Group, first: Group) -> None:
    """Raise `InputError` if a group has another damping than the first one."""
    for key in ("damping", "mu"):
        if key in group and group[key] != first[key]:
            raise InputError(
                f"all parameter groups share one `{key}`, but one has {first[key]} and another "
                f"{group[key]}"
            )


def shared_state(first: Group) -> Group:
    """Return what every group has in common with the first."""
    return {key: first[key] for key in ("damping", *INITIAL_STATE)}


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
    shared = shared_state(INITIAL_STATE | groups[0])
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
    if key in _MAY_BE_OFF:
        return not group[key]
    return key in _SETTINGS


def _foreign_keys(group: Group) -> list[str]:
    """Return the keys that are neither the optimizer's own state nor a setting that it honours."""
    unknown = group.keys() - INITIAL_STATE.keys() - _SETTINGS
    return sorted(key for key in unknown if not _is_honoured(group, key))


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
