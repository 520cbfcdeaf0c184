"""Builds each C and C++ example in the README and docs/ with the given options, and runs those with a main().

A fragment becomes the body of a function. A comment before its block, `<!-- given: int n, float *x -->`,
lists what it takes from its surroundings.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(r"(?:<!-- given: ([^>]*) -->\n)?```(c|cpp)\n(.*?)```", re.DOTALL)
HEADERS = "#include <kern/kern.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
LENIENT = ["-Wno-unused", "-Wno-unused-parameter", "-Wno-missing-field-initializers", "-fopenmp"]


def command(language: str, source: Path, made: Path) -> list[str | Path]:
    if language == "c":
        return ["cc", source, "-o", made, *sys.argv[1:], *LENIENT]
    options = [option for option in sys.argv[1:] if not option.startswith("-std=")]
    return ["c++", "-std=c++17", source, "-o", made, *options]


def program(given: str | None, code: str) -> str:
    if "int main(" in code:
        return code
    definition = code if code.startswith("static ") else f"void example({given or 'void'})\n{{\n{code}}}\n"
    return f"{HEADERS}{definition}int main(void) {{ return 0; }}\n"


def main() -> None:
    count = 0
    with tempfile.TemporaryDirectory() as work:
        for page in [Path("README.md"), *sorted(Path("docs").glob("*.md"))]:
            for block in BLOCK.finditer(page.read_text()):
                count += 1
                given, language, code = block.groups()
                source, made = Path(work, f"{page.stem}-{count}.{language}"), Path(work, "example")
                source.write_text(program(given, code))
                subprocess.run(command(language, source, made), check=True)
                printed = subprocess.check_output([made], text=True).strip()
                promised = re.search(r"// prints (.*)", code)
                if promised and "int main(" in code and printed != promised[1]:
                    sys.exit(f"{page}: an example prints {printed!r}, not {promised[1]!r}")
    if count == 0:
        sys.exit("The docs have no C examples.")
    print(f"The {count} C and C++ examples in the docs build.")


if __name__ == "__main__":
    main()
