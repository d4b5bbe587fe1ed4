"""The `synth` commands."""
