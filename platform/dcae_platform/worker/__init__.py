"""Jobs, and carrying one out."""
