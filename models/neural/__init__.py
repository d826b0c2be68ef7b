"""Neural networks.

`modules` defines them, `training` trains them, and `regressors` wraps both as scikit-learn
estimators that scale their data and hold out validation rows.
"""
