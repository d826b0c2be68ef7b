"""Priors: cheap estimates of a table's targets, which a model or a search then only corrects."""
