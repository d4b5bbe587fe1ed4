"""`fedsim model`"""

from typer import Typer

from fedsim.cli.commands import command_for
from fedsim.cli.flags import SEED, Flags
from fedsim.trained import settings

app = Typer(no_args_is_help=True, help="Audit a trained model.")

RECORDS = {
    "ignore": ("COLS", "Columns to leave out."),
    "categorical": ("COLS", "Columns whose numbers are codes."),
    "images": ("ZIP_OR_DIR", "Read the pictures that the column 'file' names."),
    "image_size": ("HxW", "Scale them to this. Default: the first's, at most 64 a side."),
}
_LIMITS = {
    "labels_only": ("", "It answers with the likeliest class alone."),
    "budget": ("N", "Queries in all."),
    "rate": ("N", "Queries an hour, on a simulated clock."),
    "hours": ("N", "How long the adversary has."),
}
_CLASSIFIER: Flags = {
    "Data": {
        "label": ("COL", "The column that the model predicts."),
        "secret": ("COL", "The column that the adversary wants."),
        **RECORDS,
        "member": ("COL", "1 for the rows that the model was trained on."),
        "members": ("FILE", "Or those rows. DATA is then optional: the adversary's own."),
        "others": ("FILE", "Rows of the same kind that it never saw."),
        "allow_overlap": ("", "Equal rows in the two are different people."),
        "candidates": ("N", "The most members and others to attack."),
    },
    "The model": {
        "model": ("FILE|MODULE:NAME", "A trained one, or a run's safetensors. Default: train one."),
        "predictions": ("FILE", "Or its saved answers, with a column for each class."),
        "learner": (
            "NAME",
            "mlp, cnn, logistic, forest or module:callable, for models trained here.",
        ),
        "hidden": ("WIDTHS", "Of the MLP's hidden layers."),
        "epochs": ("N", "For networks."),
        "lr": ("X", "Adam's learning rate."),
    },
    "The oracle": _LIMITS,
    "The attack": {
        "method": ("NAMES", "Run only these."),
        "references": ("N", "Models that the adversary trains, an even number."),
        "queries": ("N", "The most that the trained copy asks."),
        "known_rows": ("N", "Unlabelled rows that the adversary starts with."),
        "detail": ("N", "Frequencies along each side of a picture."),
        "steps": ("N", "Refinements of each picture."),
        "placebo": ("", "Train the model on nothing that the attack is after."),
        **SEED,
    },
}
_GENERATIVE: Flags = {
    "Data": {
        "text": ("COL", "The texts. A .txt file has one a line. Without, the data is pictures."),
        **RECORDS,
        "others": ("FILE", "Texts or pictures that a given model never saw."),
        "planted": ("FILE", "Canaries that it did: prefix, secret, repeats."),
    },
    "The model": {
        "model": ("DIR|MODULE:NAME", "A Hugging Face folder, or a function that draws n pictures."),
        "generated": ("FILE", "Or pictures that it drew. Default: train a small model."),
        "fine_tune": ("", "First train the language model on the data and on canaries."),
        "reference": ("DIR", "Another language model, to compare with."),
        "rows": ("N", "The most to train on."),
        "width": ("N", "Of the small model."),
        "epochs": ("N", "Default: 20 for text, 2 to fine-tune, 300 for pictures."),
        "lr": ("X", "Default: by the model."),
        "canaries": ("N", "For each number of repeats."),
        "repeats": ("N,N", "How often canaries are trained on."),
    },
    "The oracle": _LIMITS,
    "The attack": {
        "samples": ("N", "Default: 300 texts or 2,000 pictures."),
        "length": ("N", "Tokens in a sample, and in a text that is trained on here."),
        "match": ("N", "Characters in a row that confirm a sample."),
        "alternatives": ("N", "Other secrets that a canary is ranked among."),
        "cluster_size": ("N", "Near-equal pictures that make a cluster."),
        "placebo": ("", "Train on no canary."),
        **SEED,
    },
}
_DATA = {"source": ("DATA", "A table, an experiment.toml, or a bundled name: adult.")}

for command in (
    command_for(
        "trained.commands.membership",
        settings.MembershipSettings,
        _CLASSIFIER,
        "Measure whether a classifier reveals its training records.",
        gated=True,
        arguments=_DATA,
    ),
    command_for(
        "trained.commands.attribute",
        settings.AttributeSettings,
        _CLASSIFIER,
        "Measure whether it gives away a secret column, beside imputation.",
        arguments=_DATA,
    ),
    command_for(
        "trained.commands.invert",
        settings.InvertSettings,
        _CLASSIFIER,
        "Draw each of its classes from its probabilities.",
    ),
    command_for(
        "trained.commands.extract",
        settings.ExtractSettings,
        _CLASSIFIER,
        "Copy it, by solving equations and by training on its answers.",
    ),
    command_for(
        "trained.commands.memorize.command",
        settings.MemorizeSettings,
        _GENERATIVE,
        "Extract training data from a language model or a diffusion model.",
        gated=True,
    ),
):
    app.command()(command)
