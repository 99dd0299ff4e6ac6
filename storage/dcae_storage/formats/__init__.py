"""Depth maps, point clouds, calibrations and trajectories: one reader each, for every command."""
