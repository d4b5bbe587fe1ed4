"""The `model` commands."""
