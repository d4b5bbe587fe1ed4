"""A web service that adds up masked uploads, and a connection to it."""

from fedsim.analytics.tally.connection import Tally
from fedsim.analytics.tally.server import serve

__all__ = ["Tally", "serve"]
