"""Make and audit synthetic data. Each function is a `fedsim synth` command."""

# ruff: noqa: I001 (the help lists the commands in this order)
from fedsim.synthetic.commands.fit.command import fit as fit
from fedsim.synthetic.commands.sample import sample as sample
from fedsim.synthetic.commands.audit.command import audit as audit

__all__ = sorted(name for name in vars() if not name.startswith("_"))
