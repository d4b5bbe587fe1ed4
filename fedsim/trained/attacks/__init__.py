"""Attacks on a trained model, which they reach only through an oracle, or on its samples."""
