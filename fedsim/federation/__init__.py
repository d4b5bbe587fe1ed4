"""Federated training on Flower, and what each party sees of it."""

from fedsim.core import telemetry

telemetry.switch_off()
