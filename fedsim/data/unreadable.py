"""Why cells cannot be read. Whoever knows their place turns that into a message."""

from fedsim.core.arrays import Bools


class UnreadableCellError(Exception):
    def __init__(self, among: Bools, problem: str, fix: str = "") -> None:
        super().__init__(problem)
        self.among = among
        self.position = int(among.argmax())
        self.fix = fix


class AmbiguousCellError(UnreadableCellError):
    """Their values are in doubt, but the column's cells are spelt in one way."""


class MixedSpellingsError(UnreadableCellError):
    """Their values are in doubt, and other cells may spell the same values in another way."""
