"""From Views to scores. An attack never sees the ground truth."""
