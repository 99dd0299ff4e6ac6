"""Checkpoints from the code that the methods' authors released."""
