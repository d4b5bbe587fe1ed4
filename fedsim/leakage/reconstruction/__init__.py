"""Scores the records that an attack rebuilds, and shows them beside the true ones."""
