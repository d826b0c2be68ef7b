"""The settings and scores of the models that Akay, Aci and Abut (2015) published."""

import pandas as pd

from somebus_sim.names import MEASURES

# The time that one fit took, on the authors' hardware.
TRAINING_SECONDS = {"svr-rbf": "6–30", "mfann": "1–2", "svr-linear": "6–30", "mlr": "about 0"}

# Tables IV and V, with a row for each measure. The paper calls tol "Epsilon", and epsilon "Loss".
SETTINGS = {
    "svr-rbf": pd.DataFrame(
        [
            (0.001, 0.1, 0.1, 1900),
            (0.001, 0.1, 0.3, 4000),
            (0.010, 0.8, 0.8, 5000),
            (0.001, 0.1, 0.3, 1200),
            (0.001, 0.1, 0.2, 1100),
        ],
        index=MEASURES,
        columns=["tol", "epsilon", "gamma", "C"],
    ),
    "svr-linear": pd.DataFrame(
        [
            (0.001, 0.01, 700),
            (0.001, 0.10, 1500),
            (0.200, 0.01, 1600),
            (0.001, 0.08, 1200),
            (0.001, 0.01, 900),
        ],
        index=MEASURES,
        columns=["tol", "epsilon", "C"],
    ),
}

# Tables VI to X, one for each measure, with a row for each of the four models.
SCORES = pd.DataFrame(
    [
        (0.92, 0.05, 0.07, 37.12, 37.44),
        (0.90, 0.06, 0.08, 40.66, 43.87),
        (0.70, 0.11, 0.14, 69.95, 71.30),
        (0.69, 0.15, 0.18, 89.80, 89.65),
        (0.97, 42.73, 82.62, 13.04, 21.63),
        (0.96, 58.88, 96.99, 17.97, 25.39),
        (0.91, 116.37, 153.71, 35.52, 40.24),
        (0.91, 127.51, 161.14, 38.92, 42.18),
        (0.97, 184.60, 277.96, 19.76, 23.31),
        (0.96, 245.09, 331.83, 26.24, 27.83),
        (0.92, 380.97, 520.12, 37.56, 38.16),
        (0.87, 462.36, 629.08, 49.50, 52.76),
        (0.94, 0.05, 0.06, 34.96, 35.73),
        (0.91, 0.06, 0.07, 35.40, 40.01),
        (0.76, 0.10, 0.12, 59.47, 64.77),
        (0.74, 0.12, 0.14, 72.83, 73.64),
        (0.97, 39.48, 53.66, 19.96, 22.95),
        (0.96, 49.39, 63.04, 24.97, 26.96),
        (0.92, 72.75, 90.34, 36.79, 38.64),
        (0.91, 84.97, 105.90, 42.97, 45.32),
    ],
    index=pd.MultiIndex.from_product(
        [MEASURES, ("svr-rbf", "mfann", "svr-linear", "mlr")], names=["target", "model"]
    ),
    columns=["r", "mae", "rmse", "rae", "rrse"],
)
