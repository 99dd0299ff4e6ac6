"""Which frames a run reads, and their poses."""
