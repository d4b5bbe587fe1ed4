"""Keeps the help of positional arguments, which Typer 0.20 sets and Click 8.5 then clears."""

from click import Command, Context, Group
from typer.core import TyperArgument, TyperGroup
from typer.utils import get_params_from_function


class HelpfulGroup(TyperGroup):
    def get_command(self, ctx: Context, cmd_name: str) -> Command | None:
        if command := super().get_command(ctx, cmd_name):
            _restore(command)
        return command


def _restore(command: Command) -> None:
    for each in command.commands.values() if isinstance(command, Group) else ():
        _restore(each)
    declared = get_params_from_function(command.callback) if command.callback else {}
    for parameter in command.params:
        if isinstance(parameter, TyperArgument):
            parameter.help = declared[parameter.name].default.help
