"""usage: python -m kern.fbgemm (SCRIPT | -m MODULE) [ARGUMENT...]

Runs a program with kern in the place of fbgemm_gpu, as if it began with kern.fbgemm.install(). The same
holds for every Python process that it starts, such as torchrun's ranks and a DataLoader's workers.
"""

import os
import sys
from pathlib import Path


def interpreter_options() -> list[str]:
    """What came before `-m kern.fbgemm`, such as the -u that torchrun passes."""
    before_arguments = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    *options, last = before_arguments
    if last == "kern.fbgemm":
        last = options.pop()
    # Single letters can share a word with the m, as in -Bm.
    letters = last.removesuffix("kern.fbgemm").removesuffix("m")
    return options if letters == "-" else [*options, letters]


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__, end="")
        return
    if arguments in ([], ["-m"]) or (arguments[0].startswith("-") and arguments[0] != "-m"):
        print(__doc__, end="", file=sys.stderr)
        sys.exit(2)
    if sys.flags.ignore_environment or sys.flags.no_site:
        sys.exit(
            "kern.fbgemm: Python's -E, -I and -S turn this switch off; call kern.fbgemm.install() instead"
        )
    folders = [str(Path(__file__).with_name("_startup")), *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    # A new interpreter gives the program the very sys.argv, sys.path and __main__ that it has without kern.
    os.execv(sys.executable, [sys.executable, *interpreter_options(), *arguments])


if __name__ == "__main__":
    main()
