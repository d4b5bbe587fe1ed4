"""Audit a trained model. Each function but `oracle` is a `fedsim model` command."""

from fedsim.trained.attacks.oracle import Oracle
from fedsim.trained.commands.attribute import attribute
from fedsim.trained.commands.extract import extract
from fedsim.trained.commands.invert import invert
from fedsim.trained.commands.membership import membership
from fedsim.trained.commands.memorize.command import memorize
from fedsim.trained.targets import oracle

__all__ = ["Oracle", "attribute", "extract", "invert", "membership", "memorize", "oracle"]
