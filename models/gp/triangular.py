"""Invert a Cholesky factor, which is the costliest step of a likelihood's gradient."""

import numpy as np
from scipy.linalg import blas, lapack

_LARGEST_WHOLE = 80  # rows; a larger triangle is inverted sooner in halves


def invert_lower(factor: np.ndarray) -> None:
    """Replace a lower triangular matrix by its inverse.

    The inverse of [[A, 0], [B, C]] is [[A⁻¹, 0], [−C⁻¹BA⁻¹, C⁻¹]]. OpenBLAS does those products
    several times as fast as its own inversion.
    """
    if len(factor) <= _LARGEST_WHOLE:
        factor[:], _ = lapack.dtrtri(factor, lower=True)
        return
    half = len(factor) // 2
    first = factor[:half, :half]
    second = factor[half:, half:]
    invert_lower(first)
    invert_lower(second)
    product = blas.dtrmm(-1, second, factor[half:, :half], lower=True)
    factor[half:, :half] = blas.dtrmm(1, first, product, side=1, lower=True, overwrite_b=True)
