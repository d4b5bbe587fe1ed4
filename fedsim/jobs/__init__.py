"""What every command shares: its settings, experiment files, and the steps around its work."""
