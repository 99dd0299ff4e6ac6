"""From results to what a person reads: statistics, a table, figures and a page."""
