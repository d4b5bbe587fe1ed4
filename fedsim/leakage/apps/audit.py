"""Plays the game on an app's victim, and attacks each round as it ends."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fedsim.core.arrays import Bools, Floats, Ints
from fedsim.core.errors import InputError
from fedsim.federation.apps.choosing import RowChoice
from fedsim.federation.apps.client import Chooser
from fedsim.federation.apps.discovery import TrainingData
from fedsim.federation.apps.items import label_of
from fedsim.federation.apps.loading import apps_code
from fedsim.federation.apps.rounds import AppRound
from fedsim.federation.apps.shadow_calls import ShadowCalls, TrainCall
from fedsim.jobs.job import Progress
from fedsim.leakage.apps import dealing, views
from fedsim.leakage.apps.games import Property
from fedsim.leakage.apps.lying import AppLiar
from fedsim.leakage.apps.other_clients import OtherClients
from fedsim.leakage.apps.protocols import AppProtocol
from fedsim.leakage.apps.replays import Played, Replays, check_rows_matter
from fedsim.leakage.apps.settings import AppSettings
from fedsim.leakage.attacks.app_regression import AppRegression, ByDifferences, Known
from fedsim.models.seeding import use_threads

SUM = "sum"
"""The method of a server that sees single updates, and also tries `regression` on their sum."""
LEAST_COVERAGE = 0.5
_UNDECIDED = -1
# For a smaller model, more threads only get in each other's way.
_LARGE_MODEL_BYTES = 1_000_000
# A victim that keeps less than this share of its rows would be hidden among whole clients.
_NOTABLE_SHARE = 0.9


class AppAudit:
    """`context_of` gives a client's Flower context. `secret` is the property, if there is one."""

    context_of: Callable[[int], Any]
    cores: int
    own_rounds: int | None
    """How many rounds the app has without --rounds, if its run config says."""
    asked_rounds: int | None
    """The value of --rounds, if it was given."""

    def __init__(
        self,
        settings: AppSettings,
        clients: int,
        secret: Callable[[Any], object] | str | None,
        progress: Progress,
        *,
        protocol: AppProtocol,
        has_mods: bool,
    ) -> None:
        self.settings, self.clients, self.protocol = settings, clients, protocol
        self.masked = protocol.name != "plain"
        self.liar = AppLiar(settings, protocol) if settings.tamper else None
        self._secret, self._progress, self._has_mods = secret, progress, has_mods
        self.victim = _UNDECIDED if settings.victim is None else settings.victim
        self.is_dealt = False
        self.others = OtherClients()
        self._regression: AppRegression | None = None
        self._turns = 0
        self._choices: dict[int, RowChoice] = {}
        """By the victim's turn. It may have trained again before a round is seen."""
        self.rounds: list[int] = []
        """Those that were scored."""
        self.observed_shares: list[float] = []
        """For each, the victim's share of the weight in what was seen."""
        self.changed: Bools = np.zeros(1, bool)
        """Which values of its weights the victim's training has ever changed."""
        self.drawn: set[int] = set()
        """The rows that the victim's loader has drawn, if that is known."""
        self.misread_steps = 0
        self.trains_on_more = self.keeps_arrays = self.by_differences = False

    @property
    def adversary(self) -> int:
        """The client whose rows the adversary knows."""
        return (self.victim + 1) % self.clients

    @property
    def sees_single_updates(self) -> bool:
        return self.settings.adversary == "server" and not self.masked

    @property
    def coverage(self) -> float:
        assert self._regression
        return float(self._regression.read[self.changed].mean()) if self.changed.any() else 1.0

    def choose_victim(self, invited: Sequence[int]) -> None:
        if self.victim == _UNDECIDED:
            self.victim = min(invited)

    def chooser_for(self, client: int) -> Chooser:
        return self if client == self.victim else self.others

    def choice_for(self, call: TrainCall, rng: np.random.Generator) -> RowChoice:
        if not self.is_dealt:
            self._deal(call)
        choice = self._choices[self._turns] = self._new_choice(self.deal.game.rows_in(self._turns))
        self._turns += 1
        return choice

    def _new_choice(self, rows: Ints) -> RowChoice:
        return RowChoice(self.data, rows)

    def _deal(self, call: TrainCall) -> None:
        if not self.settings.threads and call.request_bytes > _LARGE_MODEL_BYTES:
            use_threads(self.cores)
        self.data, self._adversarys_data = call.discover(), self._adversarys(call).discover()
        parties = self.data, self._adversarys_data, self.settings
        secret = self._secret
        self.deal = dealing.property_(*parties, secret) if secret else dealing.membership(*parties)
        share = self.deal.game.rows_per_turn / len(self.data.rows)
        # A mod may mask in a way of its own, and then only the sum can be read.
        among_others = secret or self._has_mods or not self.sees_single_updates
        if among_others and share < _NOTABLE_SHARE:
            without = secret if self.settings.background == "absent" else None
            self.others = OtherClients(share, without)
        self.main, self.replays = Played.of(self.deal.game), Replays(self.deal.replays)
        self.is_dealt = True

    def _adversarys(self, call: TrainCall) -> TrainCall:
        return call.by(self.context_of(self.adversary))

    def _adversarys_calls(self, victim: ShadowCalls) -> ShadowCalls:
        call = self._adversarys(victim.call)
        return ShadowCalls(call, self._adversarys_data, victim.weights, victim.before)

    def see(self, finished: AppRound) -> None:
        self._note_progress(finished)
        call, upload = finished.victims_call, finished.uploads.get(self.victim)
        if not (call and upload and finished.weights and self.is_dealt):
            return
        if self.liar and not self.liar.is_ready:
            self._prepare_the_lie(self.liar, finished, call, upload.before)
            return
        if (observed := self._observed(finished)) is None:
            return
        self.changed = self.changed | (upload.bare != 0)
        turn = finished.victims_turn
        self._choice = self._choices[turn]
        self._choices = {later: each for later, each in self._choices.items() if later > turn}
        self.trains_on_more |= self._choice.trained_on_more
        self.drawn |= self._choice.drawn
        self.keeps_arrays |= call.keeps_arrays
        victim = ShadowCalls(call, self.data, finished.weights, upload.before)
        if not self.rounds:
            check_rows_matter(victim, self.deal.game.rows_in(0))
            self.trains_on_more |= victim.trains_without_its_loader()
        if self._attack(finished, victim, observed):
            self.rounds.append(finished.number)
            self.observed_shares.append(self._victims_share(finished))

    def _prepare_the_lie(
        self, liar: AppLiar, finished: AppRound, call: TrainCall, before: Floats
    ) -> None:
        assert finished.weights
        victim = ShadowCalls(call, self.data, finished.weights, before)
        own = self._adversarys_calls(victim)
        held = self.deal.game.rows_per_turn
        rows = min(held, len(self._choices[finished.victims_turn].drawn) or held)
        records = round(rows / self._share_of_the_sum(finished))
        liar.prepare(own, finished.victims_mods, self.deal.auxiliary, rows, records)
        if isinstance(game := self.deal.game, Property):
            holds = np.tile([False, True], len(game.known_twins))
            liar.learn_to_recognise(own, self.deal.auxiliary[game.known_twins.ravel()], holds)
        elif self.settings.attack == "membership":
            liar.learn_to_recognise(victim, self.deal.candidates, None)

    def _note_progress(self, finished: AppRound) -> None:
        self._progress(finished.number, max(self.settings.rounds or 0, finished.number))

    def _attack(self, finished: AppRound, victim: ShadowCalls, observed: Floats) -> bool:
        """Says whether the round was scored."""
        seen = len(self.rounds)
        # Gradients are taken anew in the scored rounds 0, 1, 2, 4, 8 and so on.
        is_fresh = seen & (seen - 1) == 0
        if is_fresh:
            self._refresh(victim)
            assert self._regression
            with suppress(InputError):  # The app may need more rows, or all labels.
                self._regression.learn_the_sign()
        assert self._regression
        is_sent = self.settings.adversary == "server"
        coefficients = self._regression.coefficients(observed, is_sent=is_sent)
        if self.sees_single_updates and len(finished.clients) > 1 and not self.liar:
            coefficients[SUM] = self._regression.coefficients(finished.total)["regression"]
        self.main.add(finished.victims_turn, coefficients)
        if self.liar:
            self.main.scores.by_method |= self.liar.recognised(observed)
        if is_fresh or isinstance(self.deal.game, Property):
            self.replays.play(victim, finished.victims_turn, self._regression)
        return True

    def _observed(self, finished: AppRound) -> Floats | None:
        if self.liar and self.liar.isolates:
            part = self.liar.victims_part(finished, self.victim)
            if not self.sees_single_updates:
                return part
        if self.sees_single_updates:
            return finished.uploads[self.victim].update
        if self.settings.adversary == "server":
            return finished.total
        observed = views.sum_without_own(finished, self.adversary)
        if observed is not None and not finished.is_private_mean:
            self.misread_steps += not views.step_is_the_mean(finished)
        return observed

    def _victims_share(self, finished: AppRound) -> float:
        return 1 if self.liar and self.liar.isolates else self._share_of_the_sum(finished)

    def _share_of_the_sum(self, finished: AppRound) -> float:
        weights = {client: upload.weight for client, upload in finished.uploads.items()}
        victims = weights.pop(self.victim)
        own = sum(weights.values()) if self.settings.adversary == "participant" else 0
        return 1 if self.sees_single_updates or not victims else victims / (finished.weight - own)

    def _refresh(self, victim: ShadowCalls) -> None:
        adversary = self._adversarys_calls(victim)
        parties = (victim, self.deal.candidates), (adversary, self.deal.auxiliary)

        def regression(candidates: Known, auxiliary: Known, *, adaptive: bool) -> AppRegression:
            sizes = victim.weights.sizes
            return AppRegression(candidates, auxiliary, victim.before, sizes, adaptive=adaptive)

        self._regression = None
        if self.data.backward_passes and not self.by_differences:
            with suppress(InputError):  # The app may not work on a batch of one row.
                known = (Known(*each) for each in parties)
                self._regression = regression(*known, adaptive=self.data.adaptive)
        if self._regression is None or (not self.rounds and self.coverage < LEAST_COVERAGE):
            self.by_differences = True
            self._regression = regression(
                *(_by_differences(*each) for each in parties), adaptive=False
            )


def _by_differences(calls: ShadowCalls, rows: Ints) -> Known:
    base = ByDifferences.base_among(rows, _labels(calls.data, rows)) if len(rows) else rows
    return Known(ByDifferences(calls, base), rows)


def _labels(data: TrainingData, rows: Ints) -> list[str]:
    with apps_code("The app's data set"):
        return [label_of(data.items[row]) for row in rows.tolist()]
