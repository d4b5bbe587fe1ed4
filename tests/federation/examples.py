"""Rows that a small model learns in a few steps."""

import numpy as np

FEATURES = np.random.default_rng(0).normal(size=(200, 6)).astype(np.float32)
LABELS = (FEATURES[:, 0] > 0).astype(np.int64)
