"""The root of the command line, which imports a command only once it is named."""

import sys
from collections.abc import Iterable

import typer
from click import Command, Context, Group, Option
from typer.core import TyperArgument, TyperCommand, TyperGroup
from typer.utils import get_params_from_function

from fedsim.catalogue import Entry
from fedsim.cli.commands import add_command


class RootGroup(TyperGroup):
    """Its `commands` hold only what its own help shows."""

    def add_entries(self, entries: Iterable[Entry]) -> None:
        self._entries = {entry.name: entry for entry in entries}
        for name, entry in self._entries.items():
            self.add_command(TyperCommand(name, help=entry.summary, rich_help_panel=entry.panel))

    def load(self, name: str) -> Command:
        entry, app = self._entries[name], typer.Typer(add_completion=False)
        for function in entry.functions():
            add_command(app, function)
        group = typer.main.get_group(app)
        loaded: Command = group if entry.is_group else next(iter(group.commands.values()))
        loaded.name, loaded.help, loaded.no_args_is_help = name, entry.summary, entry.is_group
        _restore_help(loaded)
        return loaded

    def resolve_command(
        self, ctx: Context, args: list[str]
    ) -> tuple[str | None, Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if name:
            command = self.load(name)
            _warn_of_repeats(command, words)
        return name, command, words


def _warn_of_repeats(command: Command, words: list[str]) -> None:
    """Click keeps a flag's last value without a word. Scripts may rely on that to override one."""
    if isinstance(command, Group) and words and words[0] in command.commands:
        _warn_of_repeats(command.commands[words[0]], words[1:])
    typed = [word.partition("=")[0] for word in words]
    for each in command.params:
        single = isinstance(each, Option) and not (each.multiple or each.is_flag)
        if single and sum(map(typed.count, each.opts)) > 1:
            print(
                f"Warning: {each.opts[0]} takes one value; only the last counts.", file=sys.stderr
            )


def _restore_help(command: Command) -> None:
    """The help of positional arguments, which Typer 0.20 sets and Click 8.5 then clears."""
    if isinstance(command, Group):
        for each in command.commands.values():
            _restore_help(each)
    declared = get_params_from_function(command.callback) if command.callback else {}
    for parameter in command.params:
        if isinstance(parameter, TyperArgument):
            parameter.help = declared[parameter.name].default.help
