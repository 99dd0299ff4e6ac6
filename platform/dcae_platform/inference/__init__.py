"""Predicting, scoring and exporting with a model. It needs no Ray."""
