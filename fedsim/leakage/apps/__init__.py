"""The audit of a user's own Flower app: its settings, its games, and what its adversary sees."""
