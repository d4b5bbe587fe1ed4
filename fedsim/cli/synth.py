"""`fedsim synth`"""

from typer import Typer

from fedsim.cli.commands import command_for
from fedsim.cli.flags import SEED, Flags
from fedsim.cli.models import RECORDS
from fedsim.synthetic.commands import settings

app = Typer(no_args_is_help=True, help="Make private synthetic data, and audit any.")

_FIT: Flags = {
    "Privacy": {
        "epsilon": ("E", "The budget for everything."),
        "delta": ("D", "The chance that it fails."),
        "seed": ("N", "Repeats the noise, so keep it secret. Default: random."),
    },
    "Data": {
        **RECORDS,
        "bounds": ("COL=LOW:HIGH", "Public limits, or pixels=0:255. Repeatable."),
        "categories": ("COL=A|B", "Public values. Repeatable. The budget pays for the rest."),
        "free_domain": ("", "Read the rest off the data instead, outside the ε."),
        "bins": ("N", "For each column of numbers."),
    },
    "The generator": {
        "output": ("FILE", "Where to save it, as .safetensors."),
        "network": ("vae|rbm", "One is trained for each cluster."),
        "clusters": ("N", "1 for no clustering."),
        "label": ("COL", "Instead, make one cluster for each class in this column."),
        "hidden": ("N", "Hidden units."),
        "latent": ("N", "The VAE's latent dimensions."),
        "epochs": ("N", "Of DP-SGD."),
        "sample_rate": ("Q", "The chance that a step takes a row."),
        "lr": ("X", "Adam's learning rate."),
    },
}
_SAMPLE: Flags = {
    "The sample": {
        "rows": ("N", "Default: about as many as the source had."),
        "output": ("FILE", "Where to write them: CSV, TSV, Parquet or xlsx."),
        **SEED,
    }
}
_AUDIT: Flags = {
    "Data": {
        "members": ("FILE", "The real rows that the generator was fitted on."),
        "others": ("FILE", "Real rows of the same kind that it never saw."),
        "allow_overlap": ("", "Equal rows in the two are different people."),
        "label": ("COL", "Also train a classifier of this on the synthetic rows."),
        **RECORDS,
    },
    "The adversary": {
        "reference": ("FILE", "Its own real rows. Default: a third of the others, from 300."),
        "generator": ("FILE", "It also has this generator of ours."),
        "discriminator": ("MODULE:NAME", "Or this function, which scores a DataFrame's rows."),
        "candidates": ("N", "The most members and others to attack."),
        **SEED,
    },
}

for command in (
    command_for(
        "synthetic.commands.fit.command",
        settings.FitSettings,
        _FIT,
        "Fit a differentially private generator.",
    ),
    command_for(
        "synthetic.commands.sample",
        settings.SampleSettings,
        _SAMPLE,
        "Draw rows from one.",
        arguments={"source": ("GENERATOR", "The file that fit wrote.")},
    ),
    command_for(
        "synthetic.commands.audit.command",
        settings.AuditSettings,
        _AUDIT,
        "Measure what any tool's synthetic rows leak, and how useful they are.",
        gated=True,
        arguments={"source": ("SYNTHETIC", "The synthetic table, or an experiment.toml.")},
    ),
):
    app.command()(command)
