"""Every path in a results folder, and the tables of its studies."""
