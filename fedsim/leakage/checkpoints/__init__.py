"""Checkpoints: the file, the state that it holds, and its earlier formats."""
