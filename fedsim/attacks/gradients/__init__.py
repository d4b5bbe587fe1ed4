"""Attacks on the updates of federated training."""
