"""The command group, which loads a command's module only when that command runs."""

import warnings
from importlib import import_module
from typing import Any

import click

from qhybrid.cli.terminal import escape_controls
from qhybrid.version import __version__

# Each command is the click object `command` in the module of the same name.
_COMMANDS = {
    "train": "Train a hybrid model and score it on held-out data.",
    "predict": "Apply a saved model to new files.",
    "compare": "Test whether the quantum layer helps on your data.",
    "circuits": "List, draw, describe and export the library's circuits.",
    "transpile-report": "Show a circuit's gates and depth before and after transpiling.",
    "estimate": "Price a job file in executions, jobs and QPU seconds.",
    "submit": "Run a job file on an IBM device or its model.",
    "jobs": "List, collect and cancel the jobs of a run directory.",
    "study": "Rerun one of the three papers' studies.",
}


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {_format_message(message)}", err=True)


def _format_message(message: Exception | str) -> str:
    return escape_controls(" ".join(str(message).split()))


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return import_module(f"qhybrid.cli.{cmd_name.replace('-', '_')}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                if not ctx.params["traceback"]:
                    warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except (click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except click.ClickException as error:
            vars(error)["message"] = escape_controls(error.message, keep="\n")
            raise
        except (ValueError, OSError, MemoryError, RuntimeError) as error:
            if ctx.params["traceback"]:
                raise
            raise click.ClickException(_format_message(error)) from error


@click.group(cls=_LazyGroup)
@click.version_option(__version__, prog_name="qhybrid")
@click.option("--traceback", is_flag=True, help="Show the traceback of an error.")
def main(traceback: bool) -> None:
    """Hybrid quantum-classical neural networks on Qiskit."""
