"""The batch-job study: predictors, their evaluation, forecasts and advice."""
