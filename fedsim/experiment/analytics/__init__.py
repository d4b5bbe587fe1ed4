"""The commands for private analytics: from a table to a result."""
