"""Optuna studies that can be stored, shared and resumed."""
