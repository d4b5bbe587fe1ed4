"""The commands that train a federation, and `dp calibrate`."""
