"""MLflow's mirror of the results. No other module imports it."""
