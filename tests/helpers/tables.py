"""A small table from some other simulator, with a known law."""

import numpy as np
import pandas as pd


def cache_law(table):
    misses = 40 / np.sqrt(table["size"]) * np.where(table["policy"] == "LRU", 1, 1.5)
    return pd.DataFrame({"delay": misses * (1 + table["load"]), "gain": table["load"] - 0.5})


def cache_table(rows=80, seed=0, noise=0.01):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "size": generator.choice([4, 8, 16, 32, 64], rows),
            "load": generator.random(rows).round(4),
            "policy": generator.choice(["LRU", "FIFO"], rows),
        }
    )
    return table.join(cache_law(table) + generator.normal(0, noise, (rows, 2)).round(5))
