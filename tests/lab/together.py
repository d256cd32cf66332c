#!/usr/bin/env python3
"""Run several scenario scripts side by side in one cluster.

    cluster run together.py "faults.py --helm 4 -- BINARY" "rough.py --helm 3 -- BINARY" ...

A scenario mostly waits, so this takes far less time than one script after another. Those that disturb
the whole cluster run last, one by one. Each line of output starts with the number of its command.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent


def run(number: int, command: str, part: str, loaded: str) -> int:
    script, *words = shlex.split(command)
    variables = {**os.environ, "LAB_SALT": str(number), "LAB_LOADED": loaded}
    with subprocess.Popen(
        [HERE / script, f"--part={part}", *words], env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or []:
            print(f"{number}: {line}", end="", flush=True)
    return process.returncode


def main() -> int:
    commands = dict(enumerate(sys.argv[1:], 1)) or sys.exit(__doc__)
    for number, command in commands.items():
        print(f"{number}: {command}", flush=True)

    with tempfile.TemporaryDirectory() as loaded, ThreadPoolExecutor(len(commands)) as pool:
        codes = list(pool.map(lambda number: run(number, commands[number], "together", loaded), commands))
        codes += [run(number, command, "alone", loaded) for number, command in commands.items()]
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main())
