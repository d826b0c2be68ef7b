"""Compute Jacobians by autograd, for a module's outputs or for any vector of residuals."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from somebus_sim.support.errors import InputError

_DIRECTIONS = 64  # vectors in one batched backward pass; memory grows with this
_MOST_ENTRIES = 5 * 10**8  # of a whole Jacobian: 4 GB in float64
_BLOCK_ENTRIES = 2**20


def module_jacobian(module: nn.Module, x: Tensor) -> Iterator[Tensor]:
    """Yield the Jacobian of `module(x)` with respect to its trainable parameters, in blocks.

    Use it for the `jacobian` argument of `LevenbergMarquardt.step`. Each block takes one vectorized
    backward pass.

    Args:
        module: A module that treats each row of `x` independently and draws no random numbers.
        x: The inputs, with the rows along the first dimension.

    Yields:
        Successive blocks of the Jacobian, each of shape (rows in the block × outputs, parameters).
    """
    weights = {name: p.detach() for name, p in module.named_parameters() if p.requires_grad}

    def outputs(at: dict[str, Tensor], row: Tensor) -> Tensor:
        return torch.func.functional_call(module, at, (row[None],)).reshape(-1)

    slopes_of = torch.func.vmap(torch.func.jacrev(outputs), in_dims=(None, 0))
    entries = len(outputs(weights, x[0])) * sum(each.numel() for each in weights.values())
    for rows in x.split(max(1, _BLOCK_ENTRIES // entries)):
        try:
            slopes = slopes_of(weights, rows).values()
            block = torch.cat([each.reshape(each.shape[:2].numel(), -1) for each in slopes], dim=1)
        except RuntimeError:  # torch cannot vectorize its recurrent layers
            with torch.enable_grad():
                trainable = [each for each in module.parameters() if each.requires_grad]
                block = autograd_jacobian(module(rows).reshape(-1), trainable)
        yield block


def autograd_jacobian(residuals: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return the Jacobian of `residuals`, shape (residuals, elements of all `parameters`)."""
    count = sum(parameter.numel() for parameter in parameters)
    if count * len(residuals) > _MOST_ENTRIES:
        raise InputError(
            f"a Jacobian of {len(residuals):,} by {count:,} is too large to hold whole; "
            "give `step` a `jacobian` in blocks, such as `module_jacobian`"
        )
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
            x.new_zeros(len(rows), x.numel()) if grad is None else grad.reshape(len(rows), -1)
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
    return torch.cat([grad.reshape(-1) for grad in grads])


def _agrees_with_gradient(
    jacobian: Tensor, residuals: Tensor, parameters: Sequence[Tensor]
) -> bool:
    """Check `jacobian` against one ordinary backward pass.

    `_by_columns` silently misses any custom function whose backward pass is not differentiable.
    """
    weights = torch.arange(len(residuals), device=residuals.device).to(residuals.dtype).cos()
    expected = _vjp(residuals, parameters, weights)
    error = (weights.to(jacobian.dtype) @ jacobian - expected).abs()
    tolerance = torch.finfo(jacobian.dtype).eps ** 0.5
    return bool((error <= tolerance * jacobian.abs().sum(dim=0)).all())
