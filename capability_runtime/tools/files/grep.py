"""A program that prints the lines which match a regular expression, each as JSON.

A match can take for ever and holds the interpreter's lock meanwhile, so it is made in a process
that can be killed. This file is run by its path, and so imports only the standard library.
"""

import json
import re
import signal
import sys
from collections.abc import Iterator

LINE_CHARS = 1 << 20


def lines_of(path: str, encoding: str) -> Iterator[tuple[int, str]]:
    with open(path, encoding=encoding, errors="replace") as text:
        number = 1
        while line := text.readline(LINE_CHARS):
            yield number, line.removesuffix("\n")
            number += line.endswith("\n")


def main() -> None:
    request = json.load(sys.stdin.buffer)
    if sys.platform != "win32":
        signal.alarm(request["seconds"])  # in case the host dies first
    try:
        search = re.compile(request["pattern"], re.IGNORECASE * request["ignore_case"]).search
    except (re.error, RecursionError, OverflowError) as error:
        print(json.dumps(str(error)))
        return
    for index, (path, encoding) in enumerate(request["files"]):
        try:
            for number, line in lines_of(path, encoding):
                if match := search(line):
                    print(json.dumps([index, number, match.start(), line]), flush=True)
        except OSError:  # gone since it was listed
            continue


if __name__ == "__main__":
    main()
