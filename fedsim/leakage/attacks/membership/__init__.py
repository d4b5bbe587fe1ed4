"""Does the victim train on this row? One score per candidate row, over all rounds.

Each `Method` imported here is run. Add a new one last: its place decides its random numbers.
"""

# ruff: noqa: F401, I001
from fedsim.leakage.attacks.membership.tokens import Tokens
from fedsim.leakage.attacks.membership.span import Span
from fedsim.leakage.attacks.membership.cosine import Cosine
from fedsim.leakage.attacks.membership.loss import Loss
from fedsim.leakage.attacks.membership.regression import Regression
from fedsim.leakage.attacks.membership.fedmia import FedMia
