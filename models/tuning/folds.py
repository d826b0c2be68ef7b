"""Assign rows to cross-validation folds, and derive a seed for each task."""

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError


def assign_folds(inputs: pd.DataFrame | np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Return each row's fold, numbered from 0, in an array of shape (rows,).

    Rows with equal inputs share a fold, so that no model is tested on a row that it was trained on.
    """
    frame = pd.DataFrame(inputs)
    equal_rows = frame.groupby(list(frame.columns), sort=False, dropna=False)
    design_of_row = equal_rows.ngroup().to_numpy()
    designs = design_of_row.max() + 1
    if designs < folds:
        raise InputError(f"{folds} folds need at least {folds} different designs, not {designs}")
    fold_of_design = np.random.default_rng(seed).permutation(designs) % folds
    return fold_of_design[design_of_row]


def task_seed(seed: int, number: int) -> int:
    """Return an independent seed for the fold, trial or design with this `number`."""
    return int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
