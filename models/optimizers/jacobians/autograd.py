"""The Jacobian of any vector of residuals, by autograd."""

from collections.abc import Sequence

import torch
from torch import Tensor

# The vectors in one batched backward pass. Memory grows with this.
_BATCH_SIZE = 64
# So many random products estimate the columns' lengths well enough to scale them.
_RANDOM_PRODUCTS = 8


def as_reals(values: Tensor) -> Tensor:
    """Flatten a tensor. A complex number becomes its real part and then its imaginary part."""
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    return values.reshape(-1)


@torch.enable_grad()
def autograd_jacobian(residuals: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return the Jacobian of `residuals`, shape (residuals, real elements of all `parameters`)."""
    _check_graph(residuals)
    columns = sum(parameter.numel() for parameter in parameters)
    try:
        if len(residuals) <= max(columns, _BATCH_SIZE):
            return _by_batches_of_rows(residuals, parameters)
        jacobian = _by_columns(residuals, parameters)
        if _agrees_with_gradient(jacobian, residuals, parameters):
            return jacobian
    except RuntimeError:
        pass  # some operations have no batched or second backward; rows one by one always work
    return torch.stack([_backward(residual, parameters, None) for residual in residuals])


@torch.enable_grad()
def vector_jacobian_product(
    residuals: Tensor, parameters: Sequence[Tensor], values: Tensor
) -> Tensor:
    """Return Jᵀ times `values`, by one backward pass."""
    return _backward(residuals, parameters, values.to(residuals.dtype)).to(values.dtype)


class AutogradProducts:
    """A Jacobian that is too large to hold. It offers the products of `Block`, by autograd.

    Args:
        residuals: The residuals, with their graph.
        parameters: The parameters to differentiate by.
        row_factors: A factor for each row of the Jacobian, if any.
    """

    @torch.enable_grad()
    def __init__(
        self, residuals: Tensor, parameters: Sequence[Tensor], row_factors: Tensor | None
    ) -> None:
        _check_graph(residuals)
        self._residuals = residuals if row_factors is None else residuals * row_factors
        self._parameters = parameters
        self._dummy, self._transposed_product = _transposed_product(self._residuals, parameters)

    def times(self, step: Tensor) -> Tensor:
        """Return J times `step`."""
        weights = step.to(self._transposed_product.dtype)
        return _backward(self._transposed_product, [self._dummy], weights).to(step.dtype)

    def transpose_times(self, values: Tensor) -> Tensor:
        """Return Jᵀ times `values`."""
        return vector_jacobian_product(self._residuals, self._parameters, values)

    def column_squares(self) -> Tensor:
        """Estimate each column's sum of squares, from products with random vectors."""
        generator = torch.Generator().manual_seed(0)
        vectors = torch.randn(_RANDOM_PRODUCTS, len(self._dummy), generator=generator)
        products = [self.transpose_times(vector) for vector in vectors.to(self._dummy)]
        return torch.stack(products).square().mean(dim=0)


def _check_graph(residuals: Tensor) -> None:
    if not residuals.requires_grad:
        raise ValueError("the closure's residuals do not depend on any parameter through autograd")


def _transposed_product(residuals: Tensor, parameters: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return a dummy vector v, and the product Jᵀv with its graph.

    That product is linear in v, so a backward pass through it multiplies by J and not by Jᵀ.
    """
    dummy = torch.zeros_like(residuals, requires_grad=True)
    return dummy, _backward(residuals, parameters, dummy, create_graph=True)


def _by_columns(residuals: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """Return the Jacobian with one backward pass per parameter, instead of one per residual."""
    dummy, product = _transposed_product(residuals, parameters)
    return _by_batches_of_rows(product, [dummy]).T


def _by_batches_of_rows(outputs: Tensor, inputs: Sequence[Tensor]) -> Tensor:
    """Return the Jacobian of `outputs`, computing many of its rows in each backward pass."""
    blocks = []
    for rows in torch.arange(len(outputs), device=outputs.device).split(_BATCH_SIZE):
        basis = torch.nn.functional.one_hot(rows, len(outputs)).to(outputs.dtype)
        gradients = torch.autograd.grad(
            outputs, inputs, basis, retain_graph=True, allow_unused=True, is_grads_batched=True
        )
        columns = []
        for tensor, gradient in zip(inputs, gradients, strict=True):
            if gradient is None:  # the outputs do not depend on this input
                gradient = tensor.new_zeros(len(rows), tensor.numel())
            columns.append(as_reals(gradient).view(len(rows), -1))
        blocks.append(torch.cat(columns, dim=1))
    return torch.cat(blocks)


def _backward(
    outputs: Tensor, inputs: Sequence[Tensor], weights: Tensor | None, create_graph: bool = False
) -> Tensor:
    """Return the gradient of the weighted sum of `outputs`, as one real vector."""
    gradients = torch.autograd.grad(
        outputs,
        inputs,
        weights,
        retain_graph=True,
        create_graph=create_graph,
        materialize_grads=True,
    )
    return torch.cat([as_reals(gradient) for gradient in gradients])


def _agrees_with_gradient(
    jacobian: Tensor, residuals: Tensor, parameters: Sequence[Tensor]
) -> bool:
    """Check `jacobian` against one ordinary backward pass.

    `_by_columns` silently misses any custom function whose backward pass is not differentiable.
    Columns that are not finite either way are left for finite differences to repair.
    """
    rows = torch.arange(len(residuals), device=residuals.device)
    uneven_weights = rows.to(residuals.dtype).cos()
    expected = _backward(residuals, parameters, uneven_weights)
    error = (uneven_weights.to(jacobian.dtype) @ jacobian - expected).abs()
    tolerance = torch.finfo(jacobian.dtype).eps ** 0.5 * jacobian.abs().sum(dim=0)
    return bool(((error <= tolerance) | ~expected.isfinite()).all())
