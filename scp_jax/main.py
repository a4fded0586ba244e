"""The `scp-jax` program: parses the command line and runs one command."""

import argparse
import importlib
import io
import logging
import sys
from collections.abc import Sequence

from scp_jax import __version__
from scp_jax.commands import train
from scp_jax.config_files import import_extension
from scp_jax.runtime import machine
from scp_jax.runtime.errors import UserError, advice, nearest
from scp_jax.runtime.stopping import Stopped

_NAMES = "inspect plan extract evaluate caption serve score compare grid report export"
COMMANDS = {name: importlib.import_module(f"scp_jax.commands.{name}") for name in _NAMES.split()}


def main(argv: Sequence[str] | None = None) -> int:
    machine.keep_freed_memory()
    machine.keep_compiled_programs()
    machine.repeat_gpu_results()
    machine.collect_garbage_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Captions are UTF-8 in any locale, and a file's name keeps its own bytes.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("scp_jax").setLevel(logging.INFO)
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        print(f"error: {error}. For all of scp-jax, run: pip install '.[serve]'", file=sys.stderr)
    except BrokenPipeError:
        pass  # The reader of our output, such as `head`, has all that it wants.
    except OSError as error:
        print(f"error: {advice(error)}", file=sys.stderr)
    except Stopped as stop:
        print("Stopped, with all work saved. Run the same command to resume.", file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to resume.", file=sys.stderr)
        return 130
    return 1


def _dispatch(argv: list[str]) -> int:
    if argv and not argv[0].startswith("-"):
        name, *argv = argv
        if name not in COMMANDS:
            raise UserError(
                f"There is no command {name!r}. Did you mean {nearest(name, COMMANDS)!r}? "
                "To train, give --config and no command."
            )
        command = COMMANDS[name]
        parser = _parser(f"scp-jax {name}", command.__doc__)
    else:
        command = train
        listing = "".join(f"\n  {name:10}{other.__doc__}" for name, other in COMMANDS.items())
        parser = _parser("scp-jax", train.__doc__, f"other commands, each with --help:{listing}")
        parser.add_argument("--version", action="version", version=f"scp-jax {__version__}")
    command.add_options(parser, argv)
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="FILE_OR_MODULE",
        help="run your own code first, so that the models that it registers can be used",
    )
    options = parser.parse_intermixed_args(argv)
    for name in options.imports:
        import_extension(name)
    return int(command.run(options))


def _parser(program: str, description: str | None, epilog: str = "") -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=program,
        description=description,
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


if __name__ == "__main__":
    sys.exit(main())
