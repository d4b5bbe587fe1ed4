"""A web service that adds up masked uploads, and a connection to it."""

from fedsim.analytics.tally.server import serve
from fedsim.experiment.analytics.tally import Tally

__all__ = ["Tally", "serve"]
