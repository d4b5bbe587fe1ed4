"""The built-in protocols, by name."""

from fedsim.aggregation.double_masking import DoubleMasking, LastingMasking
from fedsim.aggregation.homomorphic import Homomorphic
from fedsim.aggregation.pairwise_masking import PairwiseMasking
from fedsim.aggregation.plain import Plain
from fedsim.aggregation.protocol import Factory
from fedsim.aggregation.sketched import Sketched

PROTOCOLS: dict[str, Factory] = {
    "masked": DoubleMasking,
    "masked-lasting": LastingMasking,
    "pairwise": PairwiseMasking,
    "plain": Plain,
    "sketch": Sketched,
    "homomorphic": Homomorphic,
}
