"""The Jacobian of any residual vector, by autograd."""

from collections.abc import Sequence

import torch
from torch import Tensor

# Directions pushed through the graph at once; memory grows with it.
_DIRECTIONS = 64


def autograd_jacobian(residuals: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """A row for each residual and a column for each element of `parameters`."""
    count = sum(parameter.numel() for parameter in parameters)
    if not residuals.requires_grad:
        raise ValueError("the closure's residuals do not depend on any parameter through autograd")
    with torch.enable_grad():
        try:
            if len(residuals) <= max(count, _DIRECTIONS):
                return _by_batches(residuals, parameters)
            jacobian = _by_columns(residuals, parameters)
            if _agrees_with_gradient(jacobian, residuals, parameters):
                return jacobian
        except RuntimeError:
            pass  # some operations have no batched or second backward; rows one by one always work
        return torch.stack([_pull_back(residual, parameters, None) for residual in residuals])


def _by_columns(residuals: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """One pass a parameter instead of one a residual: Jᵀv is linear in v, with derivative Jᵀ."""
    probe = torch.zeros_like(residuals, requires_grad=True)
    pulled = _pull_back(residuals, parameters, probe, create_graph=True)
    return _by_batches(pulled, [probe]).T


def _by_batches(outputs: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    blocks = []
    for rows in torch.arange(len(outputs), device=outputs.device).split(_DIRECTIONS):
        basis = torch.nn.functional.one_hot(rows, len(outputs)).to(outputs.dtype)
        grads = torch.autograd.grad(
            outputs, inputs, basis, retain_graph=True, allow_unused=True, is_grads_batched=True
        )
        columns = [
            x.new_zeros(len(rows), x.numel()) if grad is None else grad.reshape(len(rows), -1)
            for grad, x in zip(grads, inputs, strict=True)
        ]
        blocks.append(torch.cat(columns, dim=1))
    return torch.cat(blocks)


def _pull_back(
    outputs: Tensor, inputs: Sequence[Tensor], weights: Tensor | None, create_graph: bool = False
) -> Tensor:
    grads = torch.autograd.grad(
        outputs,
        inputs,
        weights,
        retain_graph=True,
        create_graph=create_graph,
        materialize_grads=True,
    )
    return torch.cat([grad.reshape(-1) for grad in grads])


def _agrees_with_gradient(
    jacobian: Tensor, residuals: Tensor, parameters: Sequence[Tensor]
) -> bool:
    """Catch custom functions whose backward is not differentiable: they drop out in silence."""
    weights = torch.arange(len(residuals), device=residuals.device).to(residuals.dtype).cos()
    error = (
        weights.to(jacobian.dtype) @ jacobian - _pull_back(residuals, parameters, weights)
    ).abs()
    tolerance = torch.finfo(jacobian.dtype).eps ** 0.5
    return bool((error <= tolerance * jacobian.abs().sum(dim=0)).all())
