"""Gram matrices (JᵀJ) and damped linear solves for Levenberg-Marquardt.

On a CPU these call SciPy's BLAS and LAPACK, for two reasons. Torch has no symmetric matrix product,
which halves the work, and at these sizes its Cholesky factorization is several times slower.
"""

import torch
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from torch import Tensor

_MIN_LAPACK_SIZE = 48  # from this size, one call per matrix beats torch's batched call on a CPU


def is_on_host(values: Tensor) -> bool:
    """Return whether Python can read this tensor without waiting for a device."""
    return values.is_cpu


def _is_native(matrix: Tensor) -> bool:
    """Return whether SciPy's BLAS and LAPACK can work on this tensor's memory."""
    return is_on_host(matrix) and matrix.numel() > 0


def add_gram(gram: Tensor, block: Tensor) -> None:
    """Add `block.T @ block` to `gram` in place. Only the upper triangle is sure to be updated."""
    if not _is_native(block):
        gram.addmm_(block.T, block)
        return
    values = block.detach().numpy()
    by_columns = values.flags.f_contiguous
    syrk = get_blas_funcs("syrk", dtype=values.dtype)
    syrk(1.0, values if by_columns else values.T, 1.0, gram.numpy().T, by_columns, 1, 1)


def solve_damped(gram: Tensor, damping: Tensor | float, right: Tensor) -> Tensor:
    """Solve (gram + damping · I) x = right. A numerically singular system gives NaN."""
    if not _is_native(gram):
        return _solve_by_torch(gram.clone(), damping, right)
    matrix = gram.numpy().copy()
    matrix.ravel()[:: len(matrix) + 1] += float(damping)
    lower, failure = get_lapack_funcs("potrf", dtype=matrix.dtype)(matrix.T, 1, 0, 1)
    if failure:
        return torch.full_like(right, torch.nan)
    trsv = get_blas_funcs("trsv", dtype=matrix.dtype)  # `potrs` is slow for one vector
    return torch.from_numpy(trsv(lower, trsv(lower, right.numpy(), lower=1), lower=1, trans=1))


def _solve_by_torch(gram: Tensor, damping: Tensor | float, right: Tensor) -> Tensor:
    """Do the same without waiting for the device, for one system or many. `gram` is overwritten."""
    gram.diagonal(dim1=-2, dim2=-1).add_(damping)
    factor, failure = torch.linalg.cholesky_ex(gram)
    half = torch.linalg.solve_triangular(factor, right[..., None], upper=False)
    solution = torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]
    return solution.masked_fill_(failure[..., None] > 0, torch.nan)


def grams(blocks: Tensor) -> Tensor:
    """Return `block @ block.T` for each of `blocks`, which has shape (count, size, columns).

    Only the upper triangles of the result, shape (count, size, size), are sure to be filled.
    """
    if not _is_native(blocks) or blocks.shape[1] < _MIN_LAPACK_SIZE:
        return blocks @ blocks.mT
    found = blocks.new_zeros(len(blocks), blocks.shape[1], blocks.shape[1])
    for gram, block in zip(found, blocks.mT, strict=True):
        add_gram(gram, block)
    return found


def solve_each(grams: Tensor, which: Tensor, dampings: Tensor, rights: Tensor) -> Tensor:
    """Apply `solve_damped` to each of `grams[which]`, with its own damping and right-hand side.

    `rights` and the result have shape (len(which), size). A singular system gives a row of NaN.
    """
    if not _is_native(grams) or grams.shape[1] < _MIN_LAPACK_SIZE:
        return _solve_by_torch(grams[which], dampings[:, None], rights)
    systems = zip(which.tolist(), dampings.tolist(), rights, strict=True)
    return torch.stack([solve_damped(grams[k], damping, right) for k, damping, right in systems])
