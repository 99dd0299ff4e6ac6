"""Hyperparameter searches. No other module imports Optuna, and these do so only once a search runs."""

from dcae_platform.search.space import Branch, Choice, Range, Search

__all__ = ["Branch", "Choice", "Range", "Search"]
