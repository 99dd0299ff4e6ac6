"""Planning a study, and running it."""
