"""Mends two habits of Typer and Click for every command."""

import sys

from click import Command, Context, Group, Option
from typer.core import TyperArgument, TyperGroup
from typer.utils import get_params_from_function


class HelpfulGroup(TyperGroup):
    def get_command(self, ctx: Context, cmd_name: str) -> Command | None:
        if command := super().get_command(ctx, cmd_name):
            _restore(command)
        return command

    def resolve_command(
        self, ctx: Context, args: list[str]
    ) -> tuple[str | None, Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if command:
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


def _restore(command: Command) -> None:
    """The help of positional arguments, which Typer 0.20 sets and Click 8.5 then clears."""
    for each in command.commands.values() if isinstance(command, Group) else ():
        _restore(each)
    declared = get_params_from_function(command.callback) if command.callback else {}
    for parameter in command.params:
        if isinstance(parameter, TyperArgument):
            parameter.help = declared[parameter.name].default.help
