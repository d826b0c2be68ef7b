"""Jacobians: how they are held, and how they are computed."""

from somebus_sim.models.optimizers.jacobians.autograd import autograd_jacobian
from somebus_sim.models.optimizers.jacobians.modules import module_jacobian

__all__ = ["autograd_jacobian", "module_jacobian"]
