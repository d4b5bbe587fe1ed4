"""The `evidence` command, which judges the scores of an attack that was run elsewhere."""
