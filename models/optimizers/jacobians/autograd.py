"""The Jacobian of any vector of residuals, by autograd."""

from collections.abc import Sequence

import torch
from torch import Tensor

_DIRECTIONS = 64  # vectors in one batched backward pass; memory grows with this
_SQUARES_PROBES = 8


def as_reals(values: Tensor) -> Tensor:
    """Flatten a tensor. A complex number becomes its real part and then its imaginary part."""
    return (torch.view_as_real(values.resolve_conj()) if values.is_complex() else values).reshape(
        -1
    )


class AutogradProducts:
    """A Jacobian that is too large to hold, with the products of `Block` done by autograd."""

    @torch.enable_grad()
    def __init__(self, residuals: Tensor, parameters: Sequence[Tensor], scale: Tensor | None):
        _check_graph(residuals)
        self._residuals = residuals if scale is None else residuals * scale
        self._parameters = parameters
        self._probe = torch.zeros_like(self._residuals, requires_grad=True)
        self._pulled = _vjp(self._residuals, parameters, self._probe, create_graph=True)

    def times(self, step: Tensor) -> Tensor:
        """Return J times `step`."""
        return _vjp(self._pulled, [self._probe], step.to(self._pulled.dtype)).to(step.dtype)

    def pull(self, values: Tensor) -> Tensor:
        """Return Jᵀ times `values`."""
        return autograd_pull(self._residuals, self._parameters, values)

    def squares(self) -> Tensor:
        """Estimate each column's sum of squares, from products with random vectors."""
        shape, draws = (_SQUARES_PROBES, len(self._probe)), torch.Generator().manual_seed(0)
        probes = torch.randn(shape, generator=draws).to(self._probe)
        return torch.stack([self.pull(each) for each in probes]).square().mean(dim=0)


@torch.enable_grad()
def autograd_pull(residuals: Tensor, parameters: Sequence[Tensor], values: Tensor) -> Tensor:
    """Return Jᵀ times `values`, by one backward pass."""
    return _vjp(residuals, parameters, values.to(residuals.dtype)).to(values.dtype)


def _check_graph(residuals: Tensor) -> None:
    if not residuals.requires_grad:
        raise ValueError("the closure's residuals do not depend on any parameter through autograd")


def autograd_jacobian(residuals: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return the Jacobian of `residuals`, shape (residuals, real elements of all `parameters`)."""
    _check_graph(residuals)
    count = sum(parameter.numel() for parameter in parameters)
    with torch.enable_grad():
        try:
            if len(residuals) <= max(count, _DIRECTIONS):
                return _by_batches(residuals, parameters)
            jacobian = _by_columns(residuals, parameters)
            if _agrees_with_gradient(jacobian, residuals, parameters):
                return jacobian
        except RuntimeError:
            pass  # some operations have no batched or second backward; rows one by one always work
        return torch.stack([_vjp(residual, parameters, None) for residual in residuals])


def _by_columns(residuals: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return the Jacobian with one backward pass per parameter, instead of one per residual.

    The product Jᵀv is linear in v, so differentiating it with respect to v gives Jᵀ.
    """
    probe = torch.zeros_like(residuals, requires_grad=True)
    pulled = _vjp(residuals, parameters, probe, create_graph=True)
    return _by_batches(pulled, [probe]).T


def _by_batches(outputs: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """Return the Jacobian of `outputs`, computing many of its rows in each backward pass."""
    blocks = []
    for rows in torch.arange(len(outputs), device=outputs.device).split(_DIRECTIONS):
        basis = torch.nn.functional.one_hot(rows, len(outputs)).to(outputs.dtype)
        grads = torch.autograd.grad(
            outputs, inputs, basis, retain_graph=True, allow_unused=True, is_grads_batched=True
        )
        columns = [
            as_reals(x.new_zeros(len(rows), x.numel()) if grad is None else grad).view(
                len(rows), -1
            )
            for grad, x in zip(grads, inputs, strict=True)
        ]
        blocks.append(torch.cat(columns, dim=1))
    return torch.cat(blocks)


def _vjp(
    outputs: Tensor, inputs: Sequence[Tensor], weights: Tensor | None, create_graph: bool = False
) -> Tensor:
    """Return the vector-Jacobian product of `weights` and the Jacobian of `outputs`, flattened."""
    grads = torch.autograd.grad(
        outputs,
        inputs,
        weights,
        retain_graph=True,
        create_graph=create_graph,
        materialize_grads=True,
    )
    return torch.cat([as_reals(grad) for grad in grads])


def _agrees_with_gradient(
    jacobian: Tensor, residuals: Tensor, parameters: Sequence[Tensor]
) -> bool:
    """Check `jacobian` against one ordinary backward pass.

    `_by_columns` silently misses any custom function whose backward pass is not differentiable.
    Columns that are not finite either way are left for finite differences to mend.
    """
    weights = torch.arange(len(residuals), device=residuals.device).to(residuals.dtype).cos()
    expected = _vjp(residuals, parameters, weights)
    error = (weights.to(jacobian.dtype) @ jacobian - expected).abs()
    tolerance = torch.finfo(jacobian.dtype).eps ** 0.5
    return bool(((error <= tolerance * jacobian.abs().sum(dim=0)) | ~expected.isfinite()).all())
