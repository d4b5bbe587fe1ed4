"""The python blocks of the how-to pages. The pycon blocks are doctests."""

from functools import partial

import pytest

import fedsim
from fedsim import protocols
from fedsim.protocols import factory_for
from tests.manual.pages import DOCS, blocks
from tests.support import people


def defined_by(page, **given):
    exec("\n".join(blocks(DOCS / page, "python")), given)
    return given


@pytest.mark.slow
@pytest.mark.usefixtures("short_curve")
def test_the_parts_on_their_page_work_as_objects_and_the_attack_finds_the_leak():
    mine = defined_by("own-parts.md")
    parts = {name: mine[name] for name in ("model", "strategy", "mod")}
    job = {"label": "income", "property": "sex=Female", "clients": 2, "rounds": 60}
    result = fedsim.run("adult", **job, **parts, method=["norm", mine["attack"]])
    assert [attack.method == "norm" for attack in result.attacks] == [True, False]
    assert result.attacks[-1].verdict == "leaks"


@pytest.mark.slow
def test_the_method_on_the_page_about_reconstruction_is_scored_beside_a_built_in_one():
    frame = people().rename(columns={"outcome": "income"})
    result = defined_by("reconstruction.md", fedsim=fedsim, frame=frame)["result"]
    assert [each.method == "span" for each in result.reconstructions] == [True, False]


@pytest.mark.slow
def test_the_test_on_the_kits_page_passes_a_sound_protocol_and_fails_a_plain_one(monkeypatch):
    # The kit's own tests put the sound protocol through every check.
    two_checks = partial(protocols.assert_conforms, only=["exact-sum", "uniform-uploads"])
    monkeypatch.setattr(protocols, "assert_conforms", two_checks)
    defined_by("conformance.md", MyProtocol=factory_for("masked"))["test_my_protocol"]()
    with pytest.raises(AssertionError, match="uniform-uploads"):
        defined_by("conformance.md", MyProtocol=factory_for("plain"))["test_my_protocol"]()
