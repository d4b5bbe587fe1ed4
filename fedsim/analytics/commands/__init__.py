"""The commands for private analytics."""
