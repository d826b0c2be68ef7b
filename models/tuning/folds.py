"""Deal rows into folds, and seeds to them."""

import numpy as np
import pandas as pd

from somebus_sim.support.errors import InputError


def assign_folds(inputs: pd.DataFrame | np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Rows with equal inputs share one, or a model would be tested on recall."""
    frame = pd.DataFrame(inputs)
    design = frame.groupby(list(frame.columns), sort=False).ngroup().to_numpy()
    designs = design.max() + 1
    if designs < folds:
        raise InputError(f"{folds} folds need at least {folds} different designs, not {designs}")
    return (np.random.default_rng(seed).permutation(designs) % folds)[design]


def task_seed(seed: int, number: int) -> int:
    """A seed of its own for each fold, trial or design."""
    return int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
