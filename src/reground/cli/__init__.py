"""The `reground` command. Nothing here imports PyTorch until the input has been checked."""

import argparse
import io
import sys
from collections.abc import Sequence

from reground import __version__
from reground.cli import compare, convert, dataset, evaluate, generate, plan, sample, studio, train, verify
from reground.cli.console import say
from reground.errors import InputError, ModelError, ReGroundError

_FLAGS = {"overwrite": "force", "source_image": "image", "methods": "method"}  # where a flag is not its field's name


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="reground", description="Make images that obey a prompt and labelled boxes.")
    parser.add_argument("--version", action="version", version=f"reground {__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in (generate, verify, studio, compare, plan, convert, sample, dataset, evaluate, train):
        name = command.__name__.rpartition(".")[2]
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__, allow_abbrev=False)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    return parser


def _flag_for(field: str | None, options: argparse.Namespace) -> str:
    """A hint such as " (--steps)", if this command has a flag for the field."""
    name = "reference" if (field or "").endswith(".image") else (field or "").partition(".")[0]
    flag = _FLAGS.get(name, name)
    return f" (--{flag.replace('_', '-')})" if {name, flag} & vars(options).keys() - {"prompt"} else ""


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # scenes and prompts are piped into files
    options = build_parser().parse_args(arguments)
    try:
        return options.run(options)
    except (ReGroundError, OSError) as error:
        say(f"{error}{_flag_for(getattr(error, 'field', None), options)}")
        return 2 if isinstance(error, InputError | ModelError) else 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130
