"""A trial's folder, and the versioned records in it."""
