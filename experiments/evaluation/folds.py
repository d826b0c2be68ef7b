"""Deal rows into folds."""

import numpy as np
import pandas as pd

from somebus_sim.errors import InputError


def assign_folds(inputs: pd.DataFrame | np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Rows with equal inputs share one, or a model would be tested on recall."""
    frame = pd.DataFrame(inputs)
    design = frame.groupby(list(frame.columns), sort=False).ngroup().to_numpy()
    designs = design.max() + 1
    if designs < folds:
        raise InputError(f"{folds} folds need at least {folds} different designs, not {designs}")
    return (np.random.default_rng(seed).permutation(designs) % folds)[design]
