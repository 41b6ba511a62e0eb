"""Exceptions under XGBoost's names."""


class XGBoostError(ValueError):
    """A model file that cannot be opened."""
