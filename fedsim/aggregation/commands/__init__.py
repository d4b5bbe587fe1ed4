"""The `protocol` commands."""
