"""Runs a user's own Flower app, unchanged, on rows that a game chooses."""
