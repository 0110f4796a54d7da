"""A peer written in R, kept in one process so that its runs can alternate with pancrisk's."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

SCRIPT_TEMPLATE = """
for (name in c({packages}))
  if (!suppressMessages(require(name, character.only = TRUE))) quit(status = {missing_status})
{arrays}
{setup}
cat("\\n{marker}\\n")
.requests <- file("stdin", "r")
while (length(readLines(.requests, 1))) {{
  .start <- Sys.time()
  result <- {{ {timed} }}
  .seconds <- as.numeric(Sys.time() - .start, units = "secs")
  writeBin(c(.seconds, as.numeric({{ {answer} }})), "answer.bin")
  cat("\\n{marker}\\n")
}}
"""
MISSING_PACKAGE_STATUS = 3
READY_MARKER = "ready for the next run"


class PeerUnavailableError(Exception):
    """A peer is not installed."""


@dataclass(frozen=True)
class RPeer:
    """R code to time. Only `timed` is measured; its value is `result` when `answer` runs."""

    timed: str
    answer: str = "result"
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)  # become numeric variables
    packages: tuple[str, ...] = ()
    setup: str = ""


@contextmanager
def start_r_peer(peer: RPeer) -> Iterator:
    """Start R, and yield a function that runs `peer` once and returns (seconds, answer)."""
    program = shutil.which("Rscript")
    if program is None:
        raise PeerUnavailableError("Rscript is not on the PATH")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        script = SCRIPT_TEMPLATE.format(
            packages=", ".join(map(json.dumps, peer.packages)),
            missing_status=MISSING_PACKAGE_STATUS,
            marker=READY_MARKER,
            arrays="\n".join(_write_array(directory, *item) for item in peer.arrays.items()),
            setup=peer.setup,
            timed=peer.timed,
            answer=peer.answer,
        )
        (directory / "peer.R").write_text(script, encoding="utf-8")
        with subprocess.Popen(
            [program, "peer.R"],
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        ) as process:

            def run_once():
                print(file=process.stdin, flush=True)
                _wait_until_ready(process, peer)
                numbers = np.fromfile(directory / "answer.bin")
                return numbers[0], numbers[1:]

            _wait_until_ready(process, peer)
            yield run_once


def _wait_until_ready(process, peer):
    output = []
    for line in process.stdout:
        if line.strip() == READY_MARKER:
            return
        output.append(line)
    if process.wait() == MISSING_PACKAGE_STATUS:
        raise PeerUnavailableError(f"needs the R packages {', '.join(peer.packages)}")
    raise RuntimeError(f"R failed:\n{''.join(output)}")


def _write_array(directory, name, array):
    """Write `array` to `directory`, and return the R statement that reads it into `name`."""
    array = np.asarray(array, dtype=float)
    array.ravel(order="F").tofile(directory / f"{name}.in")
    read = f'readBin("{name}.in", "double", {array.size})'
    return f"{name} <- " + (f"matrix({read}, {len(array)})" if array.ndim == 2 else read)
