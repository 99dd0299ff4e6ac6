"""Scoring outside a study: predictions on disk, or a stored model."""
