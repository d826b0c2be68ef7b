"""Tell parameters that are truly redundant from those that rounding has made to look so.

Both kinds give the Jacobian J dependent columns. With a + b nothing is lost, and the minimum is
real. With 1, t and t² in Unix times, the curve of t² lies below the last digit of its column, so
the gradient can vanish to rounding far from the minimum.
"""

import numpy as np
import torch
from scipy import linalg
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import betainc
from torch import Tensor

from somebus_sim.models.optimizers.convergence.precision import cancels_too_much
from somebus_sim.models.optimizers.problems.linearization import Linearization
from somebus_sim.models.optimizers.systems.normal_equations import System
from somebus_sim.models.optimizers.systems.singular_values import SingularValueSystem

# How many rounding errors an entry of J may have gathered.
_ROUNDING_ERRORS = 30
# The rounding of the factorization itself, which is done in float64.
_FACTORIZATION_NOISE = _ROUNDING_ERRORS * np.finfo(np.float64).eps
# The safety factor on estimates that hold only to an order of magnitude.
_MARGIN = 10
# A column nearly depends on the others if they leave less than this share of it unexplained.
_NEARLY_DEPENDENT = 1e-3
# The level of the F-test. It is low because a false alarm would deny a true minimum.
_SIGNIFICANCE = 1e-5

# So many random sums of J's rows keep the angles among a handful of its columns.
_SKETCH_ROWS = 32
# Each column is compared with so many of its nearest neighbours.
_NEIGHBOURS = 8
# Two columns are nearly parallel below this angle, in radians.
_NEARLY_PARALLEL = 0.05


class _Factorization:
    """The pivoted QR factorization of some columns, each scaled to a length of 1.

    Attributes:
        pivots: For each column in the pivoted order, how much of it the earlier ones leave.
        noise: The size below which a pivot may be mere rounding.
        rank: How many pivots are above that. Their columns are a basis for the rest.
        smallest_pivot: The last pivot of the basis.
        is_deficient: Whether some columns depend on that basis.
        q: The orthogonal factor.
    """

    def __init__(self, columns: np.ndarray, eps: float) -> None:
        columns = columns / np.linalg.norm(columns, axis=0)
        self.q, self._r, _ = linalg.qr(columns, mode="economic", pivoting=True)
        self.pivots = np.abs(np.diag(self._r))
        # `SingularValueSystem` drops the singular values below so many rounding errors.
        solver_cutoff = columns.shape[1] ** 0.5 * np.linalg.norm(self._r, 2)
        self.noise = eps * max(_ROUNDING_ERRORS, solver_cutoff)
        self.rank = int((self.pivots > self.noise).sum())
        self.smallest_pivot = self.pivots[self.rank - 1]
        self.is_deficient = self.rank < columns.shape[1]

    def has_a_doubtful_dependence(self) -> bool:
        """Return whether some column would seem to depend on the basis even if it did not.

        A dependent column is a sum of multiples of basis columns. If the redundancy is real, the
        singular values of those terms end well above rounding. If they fall so steeply that the
        next would be lost, as for the powers of a number with a large offset, it may have been.
        """
        basis = self._r[: self.rank, : self.rank]
        inverse = linalg.solve_triangular(basis, np.eye(self.rank))
        uncertainty = self.noise * np.linalg.norm(inverse, axis=1)
        # In float32, the factorization is precise enough to tell rounding from an exact 0.
        can_see_rounding = self.noise > _FACTORIZATION_NOISE / _NEARLY_DEPENDENT
        for column in self._r[:, self.rank :].T:
            multiples = linalg.solve_triangular(basis, column[: self.rank])
            is_needed = np.abs(multiples) > uncertainty
            if not is_needed.any():
                return True
            values = linalg.svdvals(basis[:, is_needed] * multiples[is_needed])
            steepest_fall = np.min(values[1:] / values[:-1], initial=1.0)
            if values[-1] * steepest_fall >= _MARGIN * self.noise:
                continue
            # With few distinct rows, a network's values fall gently and then end without a trace.
            is_exact = can_see_rounding and linalg.norm(column[self.rank :]) < _FACTORIZATION_NOISE
            if steepest_fall < _NEARLY_DEPENDENT or not is_exact:
                return True
        return False


def may_hide_minimum(linear: Linearization, system: System, is_free: Tensor, is_zero: bool) -> bool:
    """Return whether collinear parameters may hide a lower loss in their rounding.

    Args:
        linear: The problem at a point from which no step was found.
        system: Its equations.
        is_free: Which parameters no bound holds.
        is_zero: Whether the residuals are 0 to rounding.
    """
    is_free = is_free & (system.diagonal > 0)
    if not is_free.any():
        return False
    cancels = cancels_too_much(linear, system, is_zero)
    if is_zero and not cancels:
        return False
    if not isinstance(system, SingularValueSystem):
        return cancels or _has_nearly_parallel_columns(linear, is_free)

    columns = system.triangle[:, is_free].cpu().double().numpy()
    factors = _Factorization(columns, linear.problem.eps)
    if cancels and factors.smallest_pivot < _NEARLY_DEPENDENT:
        return True
    if not factors.is_deficient:
        return False
    if factors.has_a_doubtful_dependence():
        return True
    if _varies_in_its_last_digits(linear, is_free, factors.noise):
        return True
    return not is_zero and _explains_more_than_noise(linear, system, factors)


def _varies_in_its_last_digits(linear: Linearization, is_free: Tensor, noise: float) -> bool:
    """Return whether a column is constant but for its last digits, as Unix times are in float32."""
    lowest, highest = linear.column_ranges()
    spread = highest - lowest
    is_faint = (spread > 0) & (spread < _MARGIN * noise * highest.abs())
    return bool(linear.problem.all_reduce((is_faint & is_free).sum()))


def _explains_more_than_noise(
    linear: Linearization, system: SingularValueSystem, factors: _Factorization
) -> bool:
    """Apply Fisher's F-test to what is left of the dependent columns.

    If the parameters are truly redundant, that is rounding noise, and explains no residual.
    """
    problem = linear.problem
    # Below this lies the factorization's own rounding, which is not spread evenly over the rows.
    floor = _ROUNDING_ERRORS * torch.finfo(system.triangle.dtype).eps
    is_tested = (factors.pivots > floor) & (factors.pivots <= factors.noise)
    tested = int(is_tested.sum())
    rows = int(problem.all_reduce((linear.residuals != 0).sum()))
    freedom = rows - len(factors.pivots)
    if not tested or freedom < 1:
        return False
    explained = system.rotated_residuals.cpu().numpy() @ factors.q[:, is_tested]
    share = float(explained @ explained) / problem.norm(linear.residuals) ** 2
    p_value = betainc(freedom / 2, tested / 2, max(1 - share, 0))
    return bool(p_value < _SIGNIFICANCE)


def _has_nearly_parallel_columns(linear: Linearization, is_free: Tensor) -> bool:
    """Return whether some columns differ, but by too little for a solver that works with JᵀJ.

    This serves problems that are too large to factorize. It works on a few random sums of J's rows.
    """
    eps = linear.problem.eps
    sketch = _sketch(linear, is_free)
    for members in _nearly_parallel_sets(sketch):
        factors = _Factorization(sketch[:, members], eps)
        if factors.smallest_pivot < eps ** (1 / 3):
            return True
    return False


def _sketch(linear: Linearization, is_free: Tensor) -> np.ndarray:
    """Return random sums of the rows of J's free columns, and of a column of ones.

    The ones stand for an intercept that is spread over many parameters, such as one for each group.
    """
    generator = torch.Generator().manual_seed(0)
    rows = []
    for _ in range(_SKETCH_ROWS):
        factors = torch.randn(len(linear.residuals), generator=generator).to(linear.residuals)
        sums = linear.transpose_times(factors)[is_free]
        ones = linear.problem.all_reduce(factors.sum())
        rows.append(torch.cat([sums, ones[None]]))
    return torch.stack(rows).cpu().double().numpy()


def _nearly_parallel_sets(columns: np.ndarray) -> list[np.ndarray]:
    """Return the indices of each set of two or more columns that point almost the same way."""
    count = columns.shape[1]
    points = (columns / np.linalg.norm(columns, axis=0)).T
    # A column's sign does not matter, so each is in the tree with both.
    tree = KDTree(np.concatenate([points, -points]))
    distances, neighbours = tree.query(points, _NEIGHBOURS, distance_upper_bound=_NEARLY_PARALLEL)
    is_near = np.isfinite(distances)
    pairs = (np.nonzero(is_near)[0], neighbours[is_near] % count)
    graph = coo_array((np.ones(is_near.sum()), pairs), shape=(count, count))
    _, labels = connected_components(graph, directed=False)
    ends = np.cumsum(np.bincount(labels))
    sets = np.split(np.argsort(labels), ends[:-1])
    return [members for members in sets if len(members) > 1]
