import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

import fedsim
from fedsim.report import page, terminal


def tags_of(html):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(html)
    return tags


@pytest.fixture(scope="module")
def saved(leaky, tmp_path_factory):
    return fedsim.save(leaky, tmp_path_factory.mktemp("saved") / "new" / "folder")


@pytest.mark.slow
def test_the_page_holds_the_finding_the_adversary_the_settings_and_three_pictures(leaky, saved):
    html = saved.read_text(encoding="utf-8")
    for text in [leaky.finding, leaky.adversary.role, "batch_size = 8"]:
        assert text in html
    assert [tag for tag, _ in tags_of(html)].count("img") == 3
    assert not re.search(r"\bsafe\b", html, re.IGNORECASE)


def test_the_page_refers_to_nothing_outside_itself(saved):
    tags = tags_of(saved.read_text(encoding="utf-8"))
    links = [found[key] for _, found in tags for key in ("src", "srcset", "href") if key in found]
    assert len(links) == 5
    assert all(link.startswith("data:") for link in links)


def test_a_saved_result_loads_whole(leaky, saved):
    assert fedsim.load(saved.parent) == leaky
    assert sorted(path.name for path in saved.parent.iterdir()) == ["report.html", "result.json"]


@pytest.mark.slow
def test_users_text_stays_text(leaky, capsys):
    hostile = "<script>x</script>[/bold]\x1b[2J{{7*7}}"
    settings = leaky.settings | {"property": hostile, "label": hostile}
    result = leaky.model_copy(update={"finding": hostile, "notes": [hostile], "settings": settings})
    html = page.render(result)
    assert "script" not in [tag for tag, _ in tags_of(html)]
    assert "&lt;script&gt;x&lt;/script&gt;" in html
    terminal.show(result)
    assert "[/bold]\\x1b[2J{{7*7}}" in capsys.readouterr().out


def test_a_terminal_does_not_obey_a_columns_name(capsys):
    result = fedsim.load(Path(__file__).parents[1] / "stored" / "counts-1.json")
    terminal.show(result.model_copy(update={"settings": {"column": "\x1b[2J"}}))
    assert "\x1b" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_failed_write_leaves_the_earlier_files_whole(tmp_path, monkeypatch):
    for name in ("result.json", "report.html"):
        (tmp_path / name).write_text("earlier")
    write = Path.write_text

    def full_disk(path, text, **options):
        if "report" in path.name:
            raise OSError(28, "No space left on device")
        write(path, text, **options)

    monkeypatch.setattr(Path, "write_text", full_disk)
    with pytest.raises(fedsim.InputError, match="No space left"):
        fedsim.judge(score=[1, 2], truth=[0, 1], out=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "Upgrade fedsim"),
        ({"format": None}, "is not a result"),
        ({"attacks": []}, 'damaged at "attacks"'),
        ({"p_value": float("nan")}, 'damaged at "p_value"'),
        ({"roc": {"m": {"fpr": [0], "tpr": []}}}, "differ in length"),
    ],
)
def test_a_damaged_result_is_refused(leaky, tmp_path, changes, message):
    (tmp_path / "result.json").write_text(json.dumps(leaky.to_dict() | changes))
    with pytest.raises(fedsim.InputError, match=message):
        fedsim.load(tmp_path)
