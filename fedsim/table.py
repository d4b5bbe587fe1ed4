"""Measure, anonymize and attack released tables. Each function is a `fedsim table` command."""

# ruff: noqa: I001 (the help lists the commands in this order)
from fedsim.tabular.commands.risk import risk as risk
from fedsim.tabular.commands.identifiers import identifiers as identifiers
from fedsim.tabular.commands.anonymize import anonymize as anonymize
from fedsim.tabular.commands.epsilon import epsilon as epsilon
from fedsim.tabular.commands.tradeoff import tradeoff as tradeoff
from fedsim.tabular.commands.link.command import link as link
from fedsim.tabular.commands.compose import compose as compose
from fedsim.tabular.commands.bounds import bounds as bounds
from fedsim.tabular.commands.unperturb import unperturb as unperturb
from fedsim.tabular.commands.deanonymize import deanonymize as deanonymize
from fedsim.tabular.commands.graph import graph as graph
from fedsim.tabular.commands.reconstruct.command import reconstruct as reconstruct
from fedsim.tabular.commands.trace import trace as trace

__all__ = sorted(name for name in vars() if not name.startswith("_"))
