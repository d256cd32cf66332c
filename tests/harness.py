"""What every Python test shares: the program under test, and ways to run a command and judge how it ended."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml

GATE = os.environ["WEBHOOK_GATE"]
ROOT = Path(__file__).resolve().parents[1]

Done = subprocess.CompletedProcess[str]
T = TypeVar("T")


def run(*command: object, stdin: str = "", **options: Any) -> Done:
    """Runs a command to its end, whatever its exit code."""
    return subprocess.run([str(word) for word in command], input=stdin, text=True, capture_output=True, check=False, **options)


def output(done: Done) -> str:
    return done.stdout + done.stderr


def succeeded(done: Done) -> str:
    assert done.returncode == 0, output(done)
    return output(done)


def failed(done: Done) -> str:
    """Returns all that the command said. Assert on that too, or any failure will pass for the expected one."""
    assert done.returncode != 0, output(done)
    return output(done)


def eventually(condition: Callable[[], T], seconds: float = 30) -> T:
    """The first truthy value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.3)
    return value


def documents(text: str) -> list[Any]:
    """The documents of a YAML stream that are not empty."""
    return [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]
