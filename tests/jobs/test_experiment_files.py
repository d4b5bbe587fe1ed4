import pytest

from fedsim.core.checked import validate
from fedsim.core.errors import InputError
from fedsim.jobs.experiment_files import parse_overrides, read_experiment
from fedsim.leakage.settings import RunSettings


def test_data_is_found_beside_the_experiment_and_flag_spellings_work(tmp_path):
    (tmp_path / "a.toml").write_text('\ufeffdata = "people.csv"\nBatch-Size = 4', encoding="utf-8")
    assert read_experiment(tmp_path / "a.toml", RunSettings) == {
        "data": str(tmp_path / "people.csv"),
        "batch_size": 4,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label = income", "line 1"),
        ("format = 2", "Upgrade fedsim"),
        ("batch-size = 1\nbatch_size = 2", "given twice"),
        pytest.param("a = " + "[" * 5000, "Cannot read", id="nested"),
        pytest.param("#" * 2**21, "larger than", id="huge"),
    ],
)
def test_a_broken_experiment_is_refused(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_experiment(tmp_path / "a.toml", RunSettings)


def test_overrides_get_their_types_from_the_settings():
    typed = ["label=1", "property='a=b'", "placebo=true", "lr=1e-2", "hidden=8,4", "ignore=[x]"]
    settings = validate(RunSettings, parse_overrides(typed))
    assert (settings.label, settings.property, settings.placebo) == ("1", "a=b", True)
    assert (settings.lr, settings.hidden, settings.ignore) == (0.01, (8, 4), ("[x]",))
