"""The entry point of `darknet`."""

import sys
from collections.abc import Sequence
from importlib import import_module

from darkcl.compat.command.arguments import COMMANDS, format_help, parse_arguments
from darkcl.errors import UsageError
from darkcl.utils.urls import redact_arguments, reject_urls
from darkcl.version import __version__

_INFERENCE_MODULES = {"images", "demo", "submission"}


def main(argv: Sequence[str] | None = None) -> int:
    # A shell script that was saved on Windows leaves a CR on each line's last word.
    words = [word.removesuffix("\r") for word in (sys.argv[1:] if argv is None else argv)]
    if not words:
        print(format_help(), file=sys.stderr)
        return 2
    if words[0] == "help" or {"-h", "-help", "--help"} & set(words):
        print(format_help())
        return 0
    if words[0].lstrip("-") == "version":
        print(f"darknet (darkcl {__version__})")
        return 0
    from darkcl.console import run_command  # deferred, so that `darknet --help` does not load tqdm

    return run_command(lambda: _dispatch_command(words))


def _dispatch_command(words: Sequence[str]) -> int | None:
    try:
        args = parse_arguments(words)
    except UsageError as error:
        raise UsageError(redact_arguments(str(error), words)) from None
    reject_urls(*vars(args).values())  # The images and the video are in a list, which this skips.
    module, function = COMMANDS[args.command].function.split(".")
    if module in _INFERENCE_MODULES:
        from darkcl.console import import_model_runtime

        import_model_runtime()
    status: int | None = getattr(import_module(f"{__package__}.{module}"), function)(args)
    return status
