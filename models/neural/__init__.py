"""Neural networks as Lightning modules, and the estimators that train them."""
