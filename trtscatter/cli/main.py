"""The `trtscatter` command."""

import argparse
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import trtscatter
from trtscatter.cli import doctor, explain, export, model_commands, plugin
from trtscatter.cli.arguments import OPTIONS
from trtscatter.cli.output import print_error
from trtscatter.cli.project_settings import with_settings
from trtscatter.errors import TrtscatterError, UsageError
from trtscatter.files import protecting_reads

COMMANDS = (model_commands, export, plugin, explain, doctor)

_EXIT_CODES = (
    "Exit codes: 0 nothing wrong in what ran; 1 an error, a mismatch or a failed build; "
    "2 wrong usage or unreadable input; 3 a required stage could not run."
)
_LIST_FLAGS = {flag for o in OPTIONS.values() if o.read_words for flag in o.flags.lower().split()}
_ENDING_SIGNALS = [number for number in signal.Signals if number.name in ("SIGHUP", "SIGTERM")]
_FUNCTION = re.compile(r".+:(?!scalar$|inf$)[A-Za-z_][\w.]*")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def make_parser() -> argparse.ArgumentParser:
    summary = "Get models that scatter and gather into TensorRT with the right values."
    parser = _Parser(prog="trtscatter", description=summary, epilog=_EXIT_CODES)
    parser.add_argument("--version", action="version", version=f"trtscatter {trtscatter.__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in COMMANDS:
        command.add_parser(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    # Turn these signals into SystemExit, so that unwinding removes half-written files and stops the child.
    previous = {
        number: signal.signal(number, lambda received, _: sys.exit(128 + received))
        for number in _ENDING_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        words = _with_model_first(list(sys.argv[1:] if argv is None else argv))
        with protecting_reads():
            args = with_settings(make_parser().parse_args(words))
            return int(args.run(args))
    except TrtscatterError as error:
        print_error(str(error))
        return error.exit_code
    except KeyboardInterrupt:
        print_error("interrupted")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 141
    except OSError as error:
        print_error(str(error))
        return UsageError.exit_code
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _with_model_first(words: list[str]) -> list[str]:
    """Move the model's argument to the front if it follows a flag that takes a list and would swallow it."""
    flag = ""
    for position, word in enumerate(words):
        if word.startswith("-"):
            flag = word.lower()
        elif (
            (word.lower().endswith(".onnx") or (words[0] == "export" and _FUNCTION.fullmatch(word)))
            and flag in _LIST_FLAGS
            and words[position - 1].lower() != flag
        ):
            return [words[0], word, *words[1:position], *words[position + 1 :]]
    return words
