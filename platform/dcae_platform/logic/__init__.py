"""Which code a trial can run, read from the source without running it."""
