"""Whole texts from a transformer, by the span test of DAGER (Petrov et al., 2024).

A layer after the first attention reads each token together with those before it. That input lies
in the row space of the layer's gradient only if some text in the sum really begins in this way.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from torch import nn

from fedsim.core.arrays import Floats, Ints
from fedsim.leakage.attacks.reconstruction.problem import Guess, Problem
from fedsim.leakage.attacks.reconstruction.projections import Projection, first_projections
from fedsim.leakage.attacks.reconstruction.tokens import present_tokens

_IN_THE_SPACE, _NEAR_THE_SPACE = 0.02, 0.1
_STANDS_OUT, _MOST_LEFT_OVER = 0.5, 0.25
_QUICK_CHECKS, _CHECKS = 32, 1_024
_MOST_TEXTS, _MOST_TOKENS = 128, 1_024
# A token that stands at several positions has only a part of its gradient at each.
_LEAST_SHARE = 0.15


class _Text(NamedTuple):
    tokens: list[int]
    worst: float
    """The largest distance from the row space among its beginnings."""


def sentences(problem: Problem, rng: np.random.Generator) -> Guess:
    first, name = first_projections(problem)
    if problem.rows > _MOST_TEXTS:
        raise NotImplementedError(
            f"the sum holds {problem.rows:,} texts, and it reads {_MOST_TEXTS}"
        )
    if (shown := present_tokens(problem)) is not None:
        tokens = shown[1]
    elif first:
        tokens = _tokens_in(Projection.named(first, problem, _QUICK_CHECKS, rng), problem)
    else:
        raise NotImplementedError("it needs the embedding or the first dense layer to be trained")
    tokens, layer = tokens[tokens != 0], Projection.named(name, problem, _CHECKS, rng)
    found = _grown_texts(layer, tokens, problem) if 0 < len(tokens) <= _MOST_TOKENS else []
    texts = [each.tokens for each in found]
    # Noise may end a text early, and then some tokens are left over.
    left_over = np.setdiff1d(tokens, [token for text in texts for token in text])
    is_exact = not len(left_over) and all(each.worst < _IN_THE_SPACE for each in found)
    certified = len(texts) if is_exact else 0
    if shown and len(left_over) > _MOST_LEFT_OVER * len(tokens):
        shares = _position_shares(shown[0], tokens, problem)
        texts = texts if shares is None else _likely_texts(layer, tokens, shares, problem)
    records = np.zeros((len(texts), max([1, *map(len, texts)])), np.int64)
    for record, text in zip(records, texts, strict=True):
        record[: len(text)] = text
    return Guess(
        records, np.arange(len(texts)) < certified, [name, shown[0] if shown else str(first)]
    )


def _tokens_in(first: Projection, problem: Problem) -> Ints:
    """Each token of the vocabulary is tried at every position."""
    embeddings = (each for each in problem.task.module.modules() if isinstance(each, nn.Embedding))
    vocabulary = np.arange(max(each.num_embeddings for each in embeddings))
    texts = np.broadcast_to(vocabulary[:, None], (len(vocabulary), problem.features.shape[1]))
    return np.flatnonzero(first.distances(texts.copy(), slice(None)).min(axis=1) < _NEAR_THE_SPACE)


def _continuations(layer: Projection, beginnings: list[list[int]], tokens: Ints) -> Floats:
    """Of shape (beginnings, tokens): each one's distance from the row space."""
    texts = np.array([[*beginning, token] for beginning in beginnings for token in tokens])
    return layer.distances(texts, slice(-1, None)).reshape(len(beginnings), len(tokens))


def _grown_texts(layer: Projection, tokens: Ints, problem: Problem) -> list[_Text]:
    """Token by token, keeping the continuations that lie far nearer to the space than most."""
    growing, ended = [_Text([], 0.0)], []
    for position in range(length := problem.features.shape[1]):
        problem.progress(position / length)
        distances = _continuations(layer, [text.tokens for text in growing], tokens)
        usual = np.median(distances, axis=1, keepdims=True)
        # Among a few tokens, most may be right.
        ratios = distances / usual.clip(min=_NEAR_THE_SPACE)
        order = np.argsort(ratios, axis=None)[: problem.rows]
        parents, chosen = np.unravel_index(order[ratios.flat[order] < _STANDS_OUT], ratios.shape)
        ended += [text for at, text in enumerate(growing) if text.tokens and at not in parents]
        growing = [
            _Text([*growing[at].tokens, int(tokens[to])], max(growing[at].worst, distances[at, to]))
            for at, to in zip(parents, chosen, strict=True)
        ]
        if not growing:
            break
    return _without_false_starts([*growing, *ended], problem.rows)


def _without_false_starts(texts: list[_Text], most: int) -> list[_Text]:
    """A wrong token ends its text, which then adds no token to the longer ones."""
    kept, covered = [], set[int]()
    for text in sorted(texts, key=lambda each: (each.worst >= _IN_THE_SPACE, -len(each.tokens))):
        if text.worst < _IN_THE_SPACE or not covered.issuperset(text.tokens):
            kept.append(text)
            covered.update(text.tokens)
    return kept[:most]


def _position_shares(embedding: str, tokens: Ints, problem: Problem) -> Floats | None:
    """Of shape (positions, tokens): how much of each token's gradient is in each position's.

    Both embeddings get the same gradient from a token, even under dropout.
    """
    vectors = problem.gradients[f"{embedding}.weight"][tokens]
    for name, layer in problem.task.module.named_modules():
        if isinstance(layer, nn.Embedding) and name != embedding:
            positions = problem.gradients.get(f"{name}.weight", vectors[:0])
            fits = positions.shape[1] == vectors.shape[1] > len(tokens) > 0
            if fits and len(positions) >= problem.features.shape[1]:
                used = positions[positions.any(axis=1)][: problem.features.shape[1]]
                shares = np.linalg.lstsq(vectors.T.astype(float), used.T)[0].T
                # A token with a tiny gradient gets large shares everywhere, from rounding.
                return np.asarray(shares / np.abs(shares).sum(axis=0).clip(min=1))
    return None


def _likely_texts(
    layer: Projection, tokens: Ints, shares: Floats, problem: Problem
) -> list[list[int]]:
    """The best fit at each position, for when dropout or later tokens blur the test."""
    counts = (shares > _LEAST_SHARE).sum(axis=1).clip(max=problem.rows)
    still_growing = np.maximum.accumulate(counts[::-1])[::-1]
    growing: list[list[int]] = [[] for _ in range(counts.max(initial=0))]
    ended = []
    for position in np.flatnonzero(still_growing):
        problem.progress(position / len(shares))
        here = tokens[np.argsort(-shares[position])[: max(1, counts[position])]]
        costs = _continuations(layer, growing, here)
        costs -= costs.mean(axis=0)
        # Several texts may have one token here, if there are too few to go round.
        columns = np.arange(still_growing[position])
        texts, chosen = linear_sum_assignment(costs[:, columns % len(here)])
        ended += [text for at, text in enumerate(growing) if at not in texts]
        growing = [
            [*growing[text], int(here[column % len(here)])]
            for text, column in zip(texts, chosen, strict=True)
        ]
    return [*ended, *growing]
