"""The networks as scikit-learn regressors."""
