"""The `table` commands."""
