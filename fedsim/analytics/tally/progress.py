"""How far a round has come, and what its operator should know. Call these in a transaction."""

from collections.abc import Iterator

from fedsim.aggregation.keys import ADVERTISE
from fedsim.aggregation.protocol import UPLOAD
from fedsim.analytics.tally.messages import (
    ABORTED,
    PROXY_LIMIT_BYTES,
    STAGES,
    Progress,
    Status,
    protocol_for,
)
from fedsim.analytics.tally.store import Store, StoredRound


def progress(store: Store, stored: StoredRound, now: float) -> Progress:
    answers = {stage: store.answers(stored.number, stage) for stage in STAGES}
    # Each stage asks those who answered the one before it.
    asked = dict(zip(STAGES, [stored.spec.clients, *answers.values()], strict=False))
    return Progress(
        number=stored.number,
        stage=stored.stage,
        joined=answers[ADVERTISE],
        uploaded=answers[UPLOAD],
        answered=answers.get(stored.stage, 0),
        expected=asked.get(stored.stage, 0),
        seconds_left=round(max(0, stored.deadline - now), 1) if stored.stage in STAGES else 0,
        latest=store.latest() or stored.number,
    )


def status(store: Store, stored: StoredRound, now: float) -> Status:
    return Status(
        **progress(store, stored, now).model_dump(),
        clients=stored.spec.clients,
        min_cohort=stored.spec.min_cohort,
        reason=store.outcome(stored.number) if stored.stage == ABORTED else "",
        warnings=[*_other_rounds(store, stored), *_risks(store, stored)],
    )


def _other_rounds(store: Store, stored: StoredRound) -> Iterator[str]:
    for other in store.unfinished():
        if other != stored.number:
            yield (
                f"Round {other} is still open, and {store.answers(other, ADVERTISE):,} joined it. "
                "Links lead to the newest round, so the group may split. To end it, run fedsim "
                f"tally cancel --round {other}."
            )


def _risks(store: Store, stored: StoredRound) -> Iterator[str]:
    if stored.stage not in STAGES:
        return
    spec = stored.spec
    if spec.min_cohort == spec.clients:
        yield (
            f"This round needs all {spec.clients:,} of its clients: if one stays away, or leaves "
            "before uploading, it aborts for everyone. Keep --min-cohort below --clients."
        )
    if stored.stage == ADVERTISE and (invited := store.invited()) < spec.clients:
        yield (
            f"This round waits for {spec.clients:,} clients, and the tally has invited only "
            f"{invited:,}. Invite more, or it waits until its deadline."
        )
    upload_bytes = protocol_for(spec, stored.terms).longest_reply(UPLOAD, b"")
    if upload_bytes > PROXY_LIMIT_BYTES:
        yield (
            f"Each upload takes {upload_bytes:,} bytes, and nginx by default refuses over 1 MB. "
            "Behind a proxy, raise its limit (client_max_body_size), or raise --compression."
        )
