"""One flag for each setting of a federated experiment, shared by the commands that train."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from fedsim.experiment.settings import TrainingSettings, flag

_Command = TypeVar("_Command", bound=Callable[..., None])

Source = Annotated[
    str, Argument(metavar="DATA", help="A table, an experiment.toml, or adult, mnist or digits.")
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a setting. Repeatable.")
]
Quick = Annotated[bool, Option("--quick", help="Use the experiment file's shorter setting.")]

# By panel and setting: what the value looks like (empty for a switch), and what it does.
_FLAGS = {
    "Data": {
        "label": ("COL", "The column the model predicts, or several columns of 0 and 1."),
        "property": ("EXPR", "The secret: 'sex=Female', 'race=A|B' or 'age>=50'."),
        "target": ("VALUE", "The label of the class that only the victim holds."),
        "ignore": ("COLS", "Columns the model must not see."),
        "categorical": ("COLS", "Columns whose numbers are codes."),
        "keep_property_column": ("", "Let the model see the property's column."),
        "images": ("ZIP_OR_DIR", "Read the pictures that the column 'file' names."),
        "image_size": ("HxW", "Scale them to this. Default: the first's, at most 64 a side."),
        "text": ("COLS", "Read the words in these columns."),
        "record": ("COL", "Rows with one value here are one example; --text names its items."),
        "vocabulary": ("N", "How many of the commonest tokens the model knows."),
        "max_tokens": ("N", "How many tokens of a text it reads."),
        "group": ("COL", "Keep one person's rows on one side of every split."),
        "partition": ("HOW", "How rows are dealt: iid, dirichlet:ALPHA or by:COL."),
    },
    "Training": {
        "clients": ("N", "Participants, the adversary included."),
        "rounds": ("N", "Rounds of training."),
        "batch_size": ("N", "Rows in one step."),
        "local_steps": ("N", "Steps a round. One is FedSGD; more is FedAvg."),
        "lr": ("X", "Learning rate."),
        "model": ("NAME", "mlp, cnn, text, bag or module:callable. Default: follows the data."),
        "hidden": ("WIDTHS", "Of the MLP's hidden layers."),
        "strategy": ("NAME", "A Flower strategy, such as FedAvgM, or module:callable."),
        "mod": ("MODULE:NAME", "A Flower mod for every client. Repeatable."),
        "defence": (
            "SPEC",
            "dp:noise=1,clip=1, dp-sgd:noise=1,clip=1, share:fraction=0.1, dropout:rate=0.5 or "
            "vocabulary:size=500. Repeatable.",
        ),
        "engine": ("NAME", "local: in this process."),
        "device": ("NAME", "Where the model runs."),
        "seed": ("N", "The same seed gives the same result."),
    },
    "Aggregation": {
        "aggregation": ("NAME", "masked, pairwise, sketch or plain."),
        "clients_per_round": ("N", "Sample this many each round. Default: all."),
        "dropout": ("P", "Chance that a client leaves a round before uploading."),
        "threshold": ("N", "How many of a neighbourhood must stay. Default: over half."),
        "neighbours": ("N", "How many others a client masks with."),
        "compression": ("X", "With sketch: the model's size over the sketch's."),
        "top_k": ("N", "With sketch: how many values a round applies."),
    },
    "The adversary and the game": {
        "adversary": ("WHO", "participant or server."),
        "attack": ("NAME", "property or membership."),
        "method": ("NAME", "Run only this method, or add module:callable. Repeatable."),
        "active": ("", "The adversary also steers the model. Runs a passive twin too."),
        "alpha": ("X", "With --active: the weight of its own goal, from 0 to 1."),
        "game": ("NAME", "strict, or paper for the conditions of Melis et al."),
        "candidates": ("N", "For membership: how many rows the adversary is asked about."),
        "appears": ("ROUND", "The victim's batches have the property from this round."),
        "joins": ("ROUND", "A participant with the property joins in this round."),
        "disappears": ("ROUND", "The first round without the property again."),
        "auxiliary_rows": ("N", "Rows set aside for the attack; at most a quarter of the table."),
        "refresh": ("N", "Rounds between passes over those rows. Default: by the model's cost."),
        "background": ("HOW", "Whether other clients hold the property: absent or natural."),
        "property_rate": ("P", "Share of a positive batch that has the property."),
        "warmup": ("N", "Unscored first rounds. Default: a quarter, at most 100."),
        "placebo": ("", "Take the secret away first. Nothing should leak."),
    },
}
_REPEATABLE = {"ignore", "categorical", "text", "mod", "method", "defence"}


def with_flags(kind: type[TrainingSettings]) -> Callable[[_Command], _Command]:
    """Replaces a command's `**flags` with the settings of `kind`. They are checked there."""
    added = [
        _parameter(name, kind.model_fields[name].default, panel, *described)
        for panel, flags in _FLAGS.items()
        for name, described in flags.items()
        if name in kind.model_fields
    ]

    def decorate(command: _Command) -> _Command:
        source, *own, _ = inspect.signature(command).parameters.values()
        parameters = [source, *added, *(each.replace(kind=each.KEYWORD_ONLY) for each in own)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def _parameter(name: str, default: Any, panel: str, metavar: str, text: str) -> inspect.Parameter:
    if isinstance(default, tuple):
        default = ",".join(map(str, default))
    if (
        metavar
        and isinstance(default, str | int | float)
        and default != ""
        and "Default" not in text
    ):
        text += f" Default: {default}."
    kind: Any = list[str] if name in _REPEATABLE else str if metavar else bool
    option = Option(flag(name), help=text, metavar=metavar or None, rich_help_panel=panel)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )


def typed(flags: dict[str, Any], assignments: list[str] | None, quick: bool) -> dict[str, Any]:
    """Only what was typed, so that defaults do not override an experiment file."""
    from fedsim.experiment.files import parse_overrides

    given = {
        name: ",".join(value) if name in _REPEATABLE - {"defence"} else value
        for name, value in flags.items()
        if value not in (None, [], False)
    }
    return given | parse_overrides(assignments or []) | ({"quick": True} if quick else {})
