"""Runs several attacks on the same Views."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from fedsim.core.arrays import Floats
from fedsim.core.errors import InputError, suggestion
from fedsim.federation.view import Rules, View
from fedsim.leakage.attacks.membership.cosine import Cosine
from fedsim.leakage.attacks.membership.loss import Loss
from fedsim.leakage.attacks.membership.span import Span
from fedsim.leakage.attacks.membership.tokens import Tokens
from fedsim.leakage.attacks.method import Method, MethodFactory
from fedsim.leakage.attacks.observation import Observer
from fedsim.leakage.attacks.own import Attack, OwnMethod
from fedsim.leakage.attacks.property.batch_norm import BatchStatistics
from fedsim.leakage.attacks.property.forest import Forest
from fedsim.leakage.attacks.property.likelihood import Likelihood
from fedsim.leakage.attacks.property.norm import GradientNorm

METHODS: dict[str, dict[str, MethodFactory]] = {
    "property": {
        "likelihood": Likelihood,
        "forest": Forest,
        "norm": GradientNorm,
        "batch-norm": BatchStatistics,
    },
    "membership": {"tokens": Tokens, "span": Span, "cosine": Cosine, "loss": Loss},
}


def _runs_by_default(method: MethodFactory, observer: Observer) -> bool:
    return bool(getattr(method, "runs_by_default", lambda _: True)(observer))


class Adversary:
    """Runs the `chosen` built-in methods, or all if none is, and the user's `own` beside them."""

    SAVED = ("_observer", "_built_in", "_own", "unfit")

    def __init__(
        self,
        attack: str,
        observer: Observer,
        rules: Rules,
        rng: np.random.Generator,
        chosen: Collection[str] = (),
        own: Mapping[str, Attack] | None = None,
    ) -> None:
        known = METHODS[attack]
        for name in set(chosen) - set(known):
            raise InputError(
                f'There is no {attack} method "{name}". {suggestion(name, known)} Your own is '
                "module:callable."
            )
        self._observer = observer
        self._built_in = {
            name: method(observer, rules, stream)
            for (name, method), stream in zip(known.items(), rng.spawn(len(known)), strict=True)
            if (name in chosen if chosen else _runs_by_default(method, observer))
        }
        self._own = {name: OwnMethod(name, call, observer) for name, call in (own or {}).items()}
        self.unfit: dict[str, str] = {}
        """Why a method gave no scores."""

    def see(self, view: View) -> None:
        observation = self._observer.observe(view)
        for name in self._fit(self._built_in):
            with self._unless_unfit(name):
                self._built_in[name].see(observation)
        for name in self._fit(self._own):
            with self._unless_unfit(name):
                self._own[name].see(view)

    def own_attacks(self) -> list[Attack]:
        return [method.attack for method in self._own.values()]

    def settled(self) -> bool:
        """Whether what is not `SAVED` will be worked out again before it is next used."""
        methods = self._built_in.values()
        return self._observer.settled() and all(getattr(each, "settled", True) for each in methods)

    def scores(self) -> dict[str, Floats]:
        methods: dict[str, Method | OwnMethod] = {**self._built_in, **self._own}
        scores = {}
        for name in self._fit(methods):
            with self._unless_unfit(name):
                scores[name] = methods[name].scores()
        return scores

    def _fit(self, names: Collection[str]) -> list[str]:
        return [name for name in names if name not in self.unfit]

    @contextmanager
    def _unless_unfit(self, name: str) -> Iterator[None]:
        try:
            yield
        except NotImplementedError as reason:
            self.unfit[name] = str(reason).rstrip(".") or "it gave no reason"
        if len(self.unfit) == len(self._built_in) + len(self._own):
            reasons = "; ".join(f"{name}: {reason}" for name, reason in self.unfit.items())
            raise InputError(f"No attack fits this model ({reasons}). Choose another --method.")
