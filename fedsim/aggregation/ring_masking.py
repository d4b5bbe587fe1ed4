"""What the two masking schemes have in common."""

from fedsim.aggregation import graph, masks, wire
from fedsim.aggregation.fixed_point import FixedPoint
from fedsim.aggregation.protocol import ClientState, Contribute, Setup


class RingMasking:
    """Fixed-point words under AES masks, among the neighbours on a ring."""

    expand = staticmethod(masks.expand)

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._plan = graph.plan(setup)
        self._encoding = FixedPoint.finest(setup)
        self.step = self._encoding.step

    def respond(
        self, stage: str, request: bytes, state: ClientState, contribute: Contribute
    ) -> bytes:
        return wire.answer(self._handlers(), stage, request, state, contribute)

    def _handlers(self) -> wire.Handlers:
        """The client's method for each stage, in the order of the stages."""
        raise NotImplementedError
