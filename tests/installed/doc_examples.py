"""Builds each C example in the README and docs/ with the given options, and runs those with a main().

A fragment becomes the body of a function. A comment before its block, `<!-- given: int n, float *x -->`,
lists what it takes from its surroundings.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(r"(?:<!-- given: ([^>]*) -->\n)?```c\n(.*?)```", re.DOTALL)
HEADERS = "#include <kern/kern.h>\n#include <stdio.h>\n#include <stdlib.h>\n"
LENIENT = ["-Wno-unused", "-Wno-unused-parameter", "-Wno-missing-field-initializers", "-fopenmp"]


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
                source, made = Path(work, f"{page.stem}-{count}.c"), Path(work, "example")
                source.write_text(program(*block.groups()))
                subprocess.run(["cc", source, "-o", made, *sys.argv[1:], *LENIENT], check=True)
                printed = subprocess.check_output([made], text=True).strip()
                promised = re.search(r"// prints (.*)", block[2])
                if promised and "int main(" in block[2] and printed != promised[1]:
                    sys.exit(f"{page}: an example prints {printed!r}, not {promised[1]!r}")
    if count == 0:
        sys.exit("The docs have no C examples.")
    print(f"The {count} C examples in the docs build.")


if __name__ == "__main__":
    main()
