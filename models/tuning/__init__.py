"""The search for a model's hyperparameters, which the manual calls its settings.

`search.py` searches in memory, within one fit of `train` or `compare`. `campaign.py` is behind
`tune`: it runs Optuna studies that can be stored, shared between processes and resumed.
"""
