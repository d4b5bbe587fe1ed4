"""Measure, anonymize and attack released tables. Each function is a `fedsim table` command."""

from fedsim.tabular.commands.anonymize import anonymize
from fedsim.tabular.commands.bounds import bounds
from fedsim.tabular.commands.compose import compose
from fedsim.tabular.commands.deanonymize import deanonymize
from fedsim.tabular.commands.epsilon import epsilon
from fedsim.tabular.commands.graph import graph
from fedsim.tabular.commands.identifiers import identifiers
from fedsim.tabular.commands.link.command import link
from fedsim.tabular.commands.reconstruct.command import reconstruct
from fedsim.tabular.commands.risk import risk
from fedsim.tabular.commands.trace import trace
from fedsim.tabular.commands.tradeoff import tradeoff
from fedsim.tabular.commands.unperturb import unperturb

__all__ = [
    "anonymize",
    "bounds",
    "compose",
    "deanonymize",
    "epsilon",
    "graph",
    "identifiers",
    "link",
    "reconstruct",
    "risk",
    "trace",
    "tradeoff",
    "unperturb",
]
