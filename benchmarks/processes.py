"""The elapsed time, processor time and peak memory of a whole process."""

import os
import sys
import tempfile
import time
from typing import NamedTuple

import psutil

POLL_SECONDS = 0.01


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gigabytes: float


def measure_command(command, **options):
    """Run `pancrisk <command>` with the `subprocess.Popen` options, and return its `Usage`."""
    return measure_script("from pancrisk.cli.app import main; main()", *command.split(), **options)


def measure_script(code, *arguments, **options):
    """Run the Python source `code` in a new process, and return its `Usage`. Not for Windows."""
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        start, peak_bytes = time.perf_counter(), 0
        argv = [sys.executable, "-c", code, *arguments]
        with psutil.Popen(argv, stdout=output, stderr=output, **options) as process:
            # ru_maxrss would include this process's own memory, which the child inherits.
            while not (result := os.wait4(process.pid, os.WNOHANG))[0]:
                peak_bytes = max(peak_bytes, process.memory_info().rss)
                time.sleep(POLL_SECONDS)
        _, status, usage = result
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            raise RuntimeError(f"{' '.join(arguments) or code} failed:\n{output.read()[-2000:]}")
    return Usage(seconds, usage.ru_utime + usage.ru_stime, peak_bytes / 1e9)
