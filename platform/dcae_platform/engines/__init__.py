"""Running jobs on Ray. No other module imports it."""
