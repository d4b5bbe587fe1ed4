"""The bag of tokens: only the tokens that some record holds give their embedding a gradient."""

import numpy as np
from scipy import stats

from fedsim.core.arrays import Ints
from fedsim.leakage.attacks import signals
from fedsim.leakage.attacks.reconstruction.problem import Guess, Problem

_FALSE_TOKEN_RATE = 1e-4
# Of the tokens that are likely to be absent, this share shows the noise or the rounding.
_SURELY_ABSENT = 0.25


def tokens(problem: Problem, rng: np.random.Generator) -> Guess:
    if (found := present_tokens(problem)) is None:
        raise NotImplementedError("it needs a trained embedding that no other layer shares")
    name, present = found
    return Guess(present[None], np.zeros(1, bool), [name], is_bag=True)


def present_tokens(problem: Problem) -> tuple[str, Ints] | None:
    """The embedding's name and the tokens, if there is an embedding that shows them."""
    names = signals.token_sets(problem.task, problem.features[:2])
    name = next((name for name in names if f"{name}.weight" in problem.gradients), None)
    if name is None:
        return None
    vectors = problem.gradients[f"{name}.weight"].astype(np.float64)
    # Weight decay moves every vector along itself.
    weights = problem.task.module.get_parameter(f"{name}.weight").detach().cpu().numpy()
    decay = np.median(vectors[weights != 0] / weights[weights != 0])
    squares, width = np.square(vectors - decay * weights).sum(axis=1), vectors.shape[1]
    variance = problem.noise**2
    # As many of the adversary's own texts show how many tokens to expect.
    expected = len(np.unique(problem.features[: problem.rows]))
    if (share := _SURELY_ABSENT * (1 - expected / len(squares))) > 0:
        usual = np.quantile(squares, share) / stats.chi2.ppf(_SURELY_ABSENT, width)
        variance = max(variance, 2 * usual)
    return name, np.flatnonzero(squares > variance * stats.chi2.isf(_FALSE_TOKEN_RATE, width))
