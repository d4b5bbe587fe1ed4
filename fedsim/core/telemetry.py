"""Flower reports usage and looks for updates unless told otherwise before it is imported."""

import os

SWITCHES = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}


def switch_off() -> None:
    os.environ.update(SWITCHES)
