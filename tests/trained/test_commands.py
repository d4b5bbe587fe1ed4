import pytest

import fedsim
from tests.trained import examples

pytestmark = pytest.mark.usefixtures("few_draws")

FIT = "synth fit a.csv --epsilon 9 --clusters 1 --epochs 1 --sample-rate 1 --hidden 2 --latent 1"
LINES = {
    "model membership": "a.csv --label y --learner logistic --references 2 --candidates 20",
    "model attribute": "a.csv --label y --secret job --learner logistic --candidates 40",
    "model invert": "faces.csv --label y",
    "model extract": "a.csv --label y --learner logistic --method equations",
    "model memorize": "texts.txt --epochs 1 --width 8 --canaries 1 --samples 10 --alternatives 10",
    "synth fit": FIT.removeprefix("synth fit")
    + " --bounds age=18:80 --bounds pay=0:99 --output g.safetensors",
    "synth sample": "g.safetensors --rows 5 --output drawn.csv",
    "synth audit": "c.csv --members a.csv --others b.csv --label y --candidates 20",
}


def write_inputs(folder):
    for seed, name in enumerate("abc"):
        examples.mixed(200, seed).to_csv(folder / f"{name}.csv", index=False)
    examples.pictures(3, 4).to_csv(folder / "faces.csv", index=False)
    (folder / "texts.txt").write_text("\n".join(examples.sentences(8).text))


@pytest.mark.slow
@pytest.mark.parametrize("command", LINES)
def test_each_command_reports_and_its_settings_repeat_it(cli, tmp_path, monkeypatch, command):
    write_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    if command == "synth sample":
        cli(*FIT.split(), "--free-domain", "--output", "g.safetensors")
    status, out, err = cli(*command.split(), *LINES[command].split(), "--out", "out")
    stored, (group, name) = fedsim.load("out"), command.split()
    assert (status, err, stored.finding in out) == (0, "", True)
    assert getattr(getattr(fedsim, group), name)(**stored.settings).to_dict() == stored.to_dict()
