"""The names of the built-in models, which need no torch to check."""

MODELS = ("mlp", "cnn", "text", "bag")
