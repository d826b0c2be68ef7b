"""Gram matrices and damped solves.

On a CPU they go to SciPy's BLAS and LAPACK. Torch has no symmetric product, which halves the work,
and at these sizes its Cholesky factorization costs several times LAPACK's.
"""

import torch
from scipy.linalg import get_blas_funcs, get_lapack_funcs
from torch import Tensor

_ONE_BY_ONE = 48  # from this side on, a call for each matrix beats torch's batched one on a CPU


def _is_native(matrix: Tensor) -> bool:
    return matrix.is_cpu and matrix.dtype in (torch.float32, torch.float64) and matrix.numel() > 0


def add_gram(gram: Tensor, block: Tensor) -> None:
    """Add blockᵀ block to `gram`, of which only the upper triangle counts."""
    if not _is_native(block):
        gram.addmm_(block.T, block)
        return
    values = block.detach().numpy()
    by_columns = values.flags.f_contiguous
    syrk = get_blas_funcs("syrk", dtype=values.dtype)
    syrk(1.0, values if by_columns else values.T, 1.0, gram.numpy().T, by_columns, 1, 1)


def solve_damped(gram: Tensor, damping: float, right: Tensor) -> Tensor | None:
    """(gram + damping · I)⁻¹ right, or `None` if rounding leaves the matrix singular."""
    if not _is_native(gram):
        damped = gram.clone()
        damped.diagonal().add_(damping)
        factor, failure = torch.linalg.cholesky_ex(damped)
        return None if failure else torch.cholesky_solve(right[:, None], factor)[:, 0]
    matrix = gram.numpy().copy()
    matrix.ravel()[:: len(matrix) + 1] += damping
    lower, failure = get_lapack_funcs("potrf", dtype=matrix.dtype)(matrix.T, 1, 0, 1)
    if failure:
        return None
    trsv = get_blas_funcs("trsv", dtype=matrix.dtype)  # `potrs` is slow for one vector
    return torch.from_numpy(trsv(lower, trsv(lower, right.numpy(), lower=1), lower=1, trans=1))


def grams(blocks: Tensor) -> Tensor:
    """block blockᵀ for each of `blocks`; only the upper triangles count."""
    if not _is_native(blocks) or blocks.shape[1] < _ONE_BY_ONE:
        return blocks @ blocks.mT
    found = blocks.new_zeros(len(blocks), blocks.shape[1], blocks.shape[1])
    for gram, block in zip(found, blocks.mT, strict=True):
        add_gram(gram, block)
    return found


def solve_each(grams: Tensor, which: Tensor, dampings: Tensor, rights: Tensor) -> Tensor:
    """`solve_damped` for `grams[which]`, with NaN for a singular one."""
    if not _is_native(grams) or grams.shape[1] < _ONE_BY_ONE:
        damped = grams[which]
        damped.diagonal(dim1=1, dim2=2).add_(dampings[:, None])
        factors, failures = torch.linalg.cholesky_ex(damped)
        solutions = torch.cholesky_solve(rights[:, :, None], factors)[:, :, 0]
        return solutions.masked_fill_(failures[:, None] > 0, torch.nan)
    solutions = torch.full_like(rights, torch.nan)
    for row, (place, damping) in enumerate(zip(which.tolist(), dampings.tolist(), strict=True)):
        if (solution := solve_damped(grams[place], damping, rights[row])) is not None:
            solutions[row] = solution
    return solutions
