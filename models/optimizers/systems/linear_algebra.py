"""Gram matrices (JᵀJ) and damped linear solves for Levenberg-Marquardt.

On a CPU these call SciPy's BLAS and LAPACK, for two reasons. Torch has no symmetric matrix product,
which halves the work, and at these sizes its Cholesky factorization is several times slower.

Those routines store a matrix by columns and torch by rows. So they get the transpose, which needs
no copy, and their lower triangle is our upper one.
"""

import torch
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from torch import Tensor

# From this size, one call of LAPACK for each matrix beats torch's batched call on a CPU.
_MIN_LAPACK_SIZE = 48


def is_on_host(values: Tensor) -> bool:
    """Return whether Python can read this tensor without waiting for a device."""
    return values.is_cpu


def add_gram(gram: Tensor, block: Tensor) -> None:
    """Add `block.T @ block` to `gram` in place. Only the upper triangle is sure to be updated."""
    if not _suits_scipy(block):
        gram.addmm_(block.T, block)
        return
    values = block.detach().numpy()
    is_by_columns = values.flags.f_contiguous
    matrix = values if is_by_columns else values.T
    syrk = get_blas_funcs("syrk", dtype=values.dtype)
    syrk(1.0, matrix, beta=1.0, c=gram.numpy().T, trans=is_by_columns, lower=1, overwrite_c=1)


def solve_damped(gram: Tensor, damping: Tensor | float, right_side: Tensor) -> Tensor:
    """Solve (gram + damping · I) x = right_side. A numerically singular system gives NaN."""
    if not _suits_scipy(gram):
        return _solve_by_torch(gram.clone(), damping, right_side)
    matrix = gram.numpy().copy()
    diagonal = matrix.ravel()[:: len(matrix) + 1]
    diagonal += float(damping)
    cholesky = get_lapack_funcs("potrf", dtype=matrix.dtype)
    factor, failure = cholesky(matrix.T, lower=1, clean=0, overwrite_a=1)
    if failure:
        return torch.full_like(right_side, torch.nan)
    solve_triangular = get_blas_funcs("trsv", dtype=matrix.dtype)  # `potrs` is slow for one vector
    halfway = solve_triangular(factor, right_side.numpy(), lower=1)
    return torch.from_numpy(solve_triangular(factor, halfway, lower=1, trans=1))


def batched_grams(blocks: Tensor) -> Tensor:
    """Return `block @ block.T` for each of `blocks`, which has shape (count, size, columns).

    Only the upper triangles of the result, shape (count, size, size), are sure to be filled.
    """
    count, size, _ = blocks.shape
    if not _suits_scipy(blocks) or size < _MIN_LAPACK_SIZE:
        return blocks @ blocks.mT
    grams = blocks.new_zeros(count, size, size)
    for gram, block in zip(grams, blocks.mT, strict=True):
        add_gram(gram, block)
    return grams


def solve_each(grams: Tensor, indices: Tensor, dampings: Tensor, right_sides: Tensor) -> Tensor:
    """Apply `solve_damped` to each of `grams[indices]`, with its own damping and right-hand side.

    `right_sides` and the result have shape (indices, size). A singular system gives a row of NaN.
    """
    if not _suits_scipy(grams) or grams.shape[1] < _MIN_LAPACK_SIZE:
        return _solve_by_torch(grams[indices], dampings[:, None], right_sides)
    solutions = []
    for index, damping, right in zip(indices.tolist(), dampings.tolist(), right_sides, strict=True):
        solutions.append(solve_damped(grams[index], damping, right))
    return torch.stack(solutions)


def _suits_scipy(matrix: Tensor) -> bool:
    """Return whether SciPy's BLAS and LAPACK can work on this tensor's memory."""
    return is_on_host(matrix) and matrix.numel() > 0


def _solve_by_torch(gram: Tensor, damping: Tensor | float, right_side: Tensor) -> Tensor:
    """Solve one damped system or a batch without waiting for the device. `gram` is overwritten."""
    gram.diagonal(dim1=-2, dim2=-1).add_(damping)
    factor, failure = torch.linalg.cholesky_ex(gram)
    halfway = torch.linalg.solve_triangular(factor, right_side[..., None], upper=False)
    solution = torch.linalg.solve_triangular(factor.mT, halfway, upper=True)[..., 0]
    return solution.masked_fill_(failure[..., None] > 0, torch.nan)
