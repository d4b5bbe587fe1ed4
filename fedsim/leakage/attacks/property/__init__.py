"""Did the victim's batch have the property? One score per round.

Each `Method` imported here is run. Add a new one last: its place decides its random numbers.
"""

# ruff: noqa: F401, I001
from fedsim.leakage.attacks.property.likelihood import Likelihood
from fedsim.leakage.attacks.property.forest import Forest
from fedsim.leakage.attacks.property.norm import GradientNorm
from fedsim.leakage.attacks.property.batch_norm import BatchStatistics
from fedsim.leakage.attacks.property.shadow_norms import ShadowNorms
from fedsim.leakage.attacks.property.regression import SquaredCoefficients
