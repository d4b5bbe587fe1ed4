"""Make and audit synthetic data. Each function is a `fedsim synth` command."""

from fedsim.synthetic.commands.audit.command import audit
from fedsim.synthetic.commands.fit.command import fit
from fedsim.synthetic.commands.sample import sample

__all__ = ["audit", "fit", "sample"]
