"""Audit a trained model. Each function but `oracle` is a `fedsim model` command."""

# ruff: noqa: I001 (the help lists the commands in this order)
from fedsim.trained.commands.membership import membership as membership
from fedsim.trained.commands.attribute import attribute as attribute
from fedsim.trained.commands.invert import invert as invert
from fedsim.trained.commands.extract import extract as extract
from fedsim.trained.commands.memorize.command import memorize as memorize
from fedsim.trained.targets import oracle as oracle
from fedsim.trained.attacks.oracle import Oracle as Oracle

__all__ = sorted(name for name in vars() if not name.startswith("_"))
