"""Pairwise masking (Melis, Danezis and De Cristofaro, NDSS 2016).

Each pair of clients derives a mask from its long-lived keys and the round number. One adds it and
the other subtracts it. After a dropout the survivors hand over the masks that they shared with the
missing client, so if its upload arrives after all, the server can read it.
"""

import hmac
import secrets
from collections.abc import Sequence

from fedsim.aggregation import graph, masks, wire
from fedsim.aggregation.fixed_point import as_bytes
from fedsim.aggregation.keys import ADVERTISE, KEY_BYTES, KeyPair, check_distinct, collect_adverts
from fedsim.aggregation.protocol import UPLOAD, Aggregate, AggregationError, Exchange
from fedsim.aggregation.ring_masking import RingMasking

RECOVER = "recover"


class PairwiseMasking(RingMasking):
    def _handlers(self) -> wire.Handlers:
        return {ADVERTISE: self._advertise, UPLOAD: self._upload, RECOVER: self._recover}

    def _key_pair(self, turn: wire.ClientTurn) -> KeyPair:
        return KeyPair(turn.state.setdefault("secret", secrets.token_bytes(KEY_BYTES)))

    def _advertise(self, turn: wire.ClientTurn) -> bytes:
        return self._key_pair(turn).public

    def _upload(self, turn: wire.ClientTurn) -> memoryview:
        own, roster = self._key_pair(turn), wire.unpack(turn.body, KEY_BYTES)
        self._plan.check_roster(roster, turn.client, own.public)
        check_distinct(list(roster.values()))
        del roster[turn.client]
        seeds = {peer: self._seed(turn, own, key) for peer, key in roster.items()}
        wire.remember(turn, seeds=wire.pack(seeds))
        words = self._encoding.encode(turn.contribute())
        masks.apply_masks(words, ((seed, turn.client < peer) for peer, seed in seeds.items()))
        return as_bytes(words)

    def _seed(self, turn: wire.ClientTurn, own: KeyPair, peer: bytes) -> bytes:
        """This round's seed. Handing it over says nothing about any other round's."""
        if (name := peer.hex()) not in turn.state:
            turn.state[name] = own.agree(peer)
        return hmac.digest(turn.state[name], turn.number.to_bytes(8, "big"), "sha256")

    def _recover(self, turn: wire.ClientTurn) -> bytes:
        seeds = wire.unpack(wire.recall(turn, "seeds"), KEY_BYTES)
        missing = wire.unpack(turn.body, 0).keys()
        if not missing <= seeds.keys() or 1 + len(seeds) - len(missing) < self._plan.threshold:
            raise AggregationError("refused: too few masks would be left on our upload")
        return wire.pack({peer: seeds[peer] for peer in missing})

    def aggregate(self, number: int, clients: Sequence[int], exchange: Exchange) -> Aggregate:
        traffic, ring = wire.Traffic(number, exchange), graph.Ring(self._setup, clients, number)
        keys = collect_adverts(traffic, clients)
        ring.require(keys, traffic, ADVERTISE)
        rosters = {
            to: wire.pack({peer: keys[peer] for peer in ring.around(to, keys)}) for to in keys
        }
        total, survivors = self._encoding.collect(traffic, rosters)
        ring.require(survivors, traffic, UPLOAD)

        gone = keys.keys() - survivors
        owed = {
            client: peers for client in sorted(survivors) if (peers := ring.around(client, gone))
        }
        if owed:
            requests = {client: wire.pack_ids(peers) for client, peers in owed.items()}
            handed = traffic.ask(
                RECOVER, requests, lambda by, body: wire.unpack(body, KEY_BYTES, owed[by])
            )
            traffic.require(len(handed), len(owed), RECOVER)
            for client, seeds in handed.items():
                masks.apply_masks(total, ((seed, client > peer) for peer, seed in seeds.items()))
        return self._encoding.decode(total, survivors, traffic)
