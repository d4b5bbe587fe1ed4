"""Where Views come from."""
