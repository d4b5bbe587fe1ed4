"""`fedsim table`"""

from typer import Typer

from fedsim.cli import table_flags as flags
from fedsim.cli.commands import command_for
from fedsim.tabular.commands import settings

app = Typer(no_args_is_help=True, help="Measure, anonymize and attack released tables.")

_RELEASED = ("RELEASED", "The released table, or an experiment.toml.")
_PANELS = {
    "Measure and protect": [
        command_for(
            "tabular.commands.risk",
            settings.RiskSettings,
            flags.CLASSES,
            "Measure k-anonymity, l-diversity and t-closeness.",
        ),
        command_for(
            "tabular.commands.identifiers",
            settings.IdentifierSettings,
            flags.IDENTIFIERS,
            "Flag likely identifiers, and rank sets of columns by whom they single out.",
        ),
        command_for(
            "tabular.commands.anonymize",
            settings.AnonymizeSettings,
            flags.ANONYMIZE,
            "Write the least damaged release that meets k, l, t or ε.",
        ),
        command_for(
            "tabular.commands.epsilon",
            settings.EpsilonSettings,
            flags.EPSILON,
            "Find the smallest ε of ε-privacy that a release meets.",
        ),
        command_for(
            "tabular.commands.tradeoff",
            settings.TradeoffSettings,
            flags.TRADEOFF,
            "Compare what ε-privacy, l-diversity and t-closeness cost.",
        ),
    ],
    "Attack": [
        command_for(
            "tabular.commands.link.command",
            settings.LinkSettings,
            flags.LINK,
            "Match released rows with people that the adversary knows.",
            arguments={"source": _RELEASED, "known": ("KNOWN", "The adversary's table.")},
        ),
        command_for(
            "tabular.commands.compose",
            settings.ComposeSettings,
            flags.COMPOSE,
            "Find what releases reveal together about someone who is in them all.",
            arguments={"source": _RELEASED, "others": ("[MORE]...", "The other releases.")},
        ),
        command_for(
            "tabular.commands.bounds",
            settings.BoundsSettings,
            flags.BOUNDS,
            "Bound the suppressed cells of a table of counts by its totals.",
        ),
        command_for(
            "tabular.commands.unperturb",
            settings.UnperturbSettings,
            flags.UNPERTURB,
            "Undo a linear perturbation from a few known rows.",
            arguments={"source": _RELEASED, "known": ("KNOWN", "The true values of a few rows.")},
        ),
        command_for(
            "tabular.commands.deanonymize",
            settings.DeanonymizeSettings,
            flags.DEANONYMIZE,
            "Pick users out of ratings from a few that are roughly known.",
            gated=True,
        ),
        command_for(
            "tabular.commands.graph",
            settings.GraphSettings,
            flags.GRAPH,
            "Re-identify the nodes of a graph by degree and neighbourhood.",
            arguments={"source": ("TIES", "Two names on each line, or an experiment.toml.")},
        ),
        command_for(
            "tabular.commands.reconstruct.command",
            settings.ReconstructSettings,
            flags.RECONSTRUCT,
            "Rebuild a secret column from the answers to counting queries.",
            gated=True,
            arguments={
                "source": ("DATA", "A table to simulate queries on, or an experiment.toml.")
            },
        ),
        command_for(
            "tabular.commands.trace",
            settings.TraceSettings,
            flags.TRACE,
            "Measure whether released means reveal who was averaged.",
            gated=True,
        ),
    ],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
