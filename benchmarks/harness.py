"""Times pancrisk and its peers in alternation on the same data, and compares their answers."""

import threading
import time
import tracemalloc
from collections.abc import Callable, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from statistics import median

import numpy as np
import psutil

from benchmarks.r_peer import PeerUnavailableError, RPeer, start_r_peer

TIE_SECONDS = 0.01  # with a target of 1, any shorter time meets it
LARGE_INPUT_BYTES = 20e6  # the memory limit applies to inputs above this size
MEMORY_FACTOR = 3
MIN_ROUND_COUNT, MAX_ROUND_COUNT = 3, 15
TIME_BUDGET_SECONDS = 10  # no round beyond MIN_ROUND_COUNT starts after this time
SLOW_PEER_FACTOR = 2  # a peer this many times slower than the fastest runs only once
LONG_RUN_SECONDS = 30  # so does a peer that takes longer than this
PAUSE_SECONDS = 0.1  # lets the previous run's BLAS and OpenMP threads stop spinning


@dataclass(frozen=True)
class Workload:
    """One computation, by pancrisk and by its peers. Each returns numbers, in any shape."""

    run_pancrisk: Callable[[], object]
    peers: Mapping[str, Callable[[], object] | RPeer]
    input_bytes: int = 0  # input plus output; 0 disables the memory limit
    rtol: float = 1e-4
    atol: float = 1e-6
    agree: Callable[[np.ndarray, np.ndarray], bool] | None = None  # replaces the tolerances
    once: bool = False  # a long job: one round, with no warm-up
    reset: Callable[[], object] = lambda: None  # called before every run, and not timed


@dataclass(frozen=True)
class Benchmark:
    name: str
    description: str
    target: float
    shape: bool
    build: Callable[[float], Workload]


@dataclass
class Timings:
    """The duration of each run of one implementation, and its last answer."""

    run_once: Callable[[], tuple[float, object]]
    seconds: list[float] = field(default_factory=list)
    answer: np.ndarray | None = None

    def add_run(self, workload):
        workload.reset()
        time.sleep(PAUSE_SECONDS)
        seconds, answer = self.run_once()
        self.seconds.append(seconds)
        self.answer = np.asarray(answer, dtype=float).ravel()

    @property
    def median_seconds(self):
        return median(self.seconds)


REGISTRY: dict[str, Benchmark] = {}


def benchmark(name, description, *, target=1.0, shape=False):
    """Register `build(scale) -> Workload`, where `scale` multiplies the number of rows.

    `target` is the minimum ratio of the fastest peer's time to pancrisk's. A `shape` is an additional
    table size, run only by name or with `--shapes`.
    """

    def register(build):
        REGISTRY[name] = Benchmark(name, description, target, shape, build)
        return build

    return register


def run_benchmark(entry: Benchmark, scale: float) -> bool:
    """Run and print one benchmark, and return whether it met its targets."""
    print(f"{entry.name}: {entry.description}" + (f" (rows × {scale:g})" if scale != 1 else ""))
    workload = entry.build(scale)
    pancrisk_timings = Timings(partial(time_call, workload.run_pancrisk))
    peak_bytes = _measure_peak_bytes(workload, pancrisk_timings)
    with ExitStack() as stack:
        peers = _start_peers(workload, stack)
        _run_rounds(workload, pancrisk_timings, peers)

    memory, passed = f"peak {peak_bytes / 1e6:,.0f} MB", True
    if workload.input_bytes > LARGE_INPUT_BYTES:
        factor = 1 + peak_bytes / workload.input_bytes
        passed = factor <= MEMORY_FACTOR
        memory += f" beyond the input, {factor:.1f}× input and output in all"
    _print_timings("pancrisk", pancrisk_timings, memory + ("" if passed else ": OVER THE LIMIT"))
    for name, peer in peers.items():
        agrees = _compare_answers(workload, pancrisk_timings.answer, peer.answer)
        _print_timings(name, peer, "same answer" if agrees else "DIFFERENT ANSWER")
        passed &= agrees
    if not peers:
        print("  no peer ran\n")
        return passed and not workload.peers
    fastest = min(peers.values(), key=lambda peer: peer.median_seconds)
    ratio = fastest.median_seconds / pancrisk_timings.median_seconds
    round_ratios = [a / b for a, b in zip(fastest.seconds, pancrisk_timings.seconds, strict=False)]
    is_met = ratio >= entry.target or (
        entry.target == 1 and pancrisk_timings.median_seconds < TIE_SECONDS
    )
    print(
        f"  {ratio:.3g}× the fastest peer ({min(round_ratios):.3g} to {max(round_ratios):.3g} by "
        f"round); target {entry.target:.3g}×: {'met' if is_met else 'MISSED'}\n",
        flush=True,
    )
    return passed and is_met


def time_call(function):
    """Return the duration of `function()` in seconds, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def _start_peers(workload, stack):
    """Return the timings of each installed peer, after one run of it."""
    peers = {}
    for name, peer in workload.peers.items():
        try:
            if isinstance(peer, RPeer):
                timings = Timings(stack.enter_context(start_r_peer(peer)))
            else:
                timings = Timings(partial(time_call, peer))
            timings.add_run(workload)
        except (PeerUnavailableError, ImportError) as reason:
            print(f"  {name:<28} not run: {reason}")
        else:
            peers[name] = timings
    return peers


def _run_rounds(workload, pancrisk_timings, peers):
    """Alternate pancrisk's runs with the peers', so that a change in load affects both."""
    if workload.once:
        return
    deadline = time.perf_counter() + TIME_BUDGET_SECONDS
    fastest_seconds = min((peer.seconds[0] for peer in peers.values()), default=0)
    repeated_peers = [
        peer
        for peer in peers.values()
        if peer.seconds[0] < min(max(1, SLOW_PEER_FACTOR * fastest_seconds), LONG_RUN_SECONDS)
    ]
    pancrisk_timings.add_run(workload)
    for round_index in range(1, MAX_ROUND_COUNT):
        if round_index >= MIN_ROUND_COUNT and time.perf_counter() > deadline:
            break
        for timings in (*repeated_peers, pancrisk_timings):
            timings.add_run(workload)


def _print_timings(name, timings, remark):
    run_count = len(timings.seconds)
    print(f"  {name:<28}{timings.median_seconds:>9.4f} s of {run_count:<3} {remark}", flush=True)


def _compare_answers(workload, answer, peer_answer):
    if workload.agree:
        return bool(workload.agree(answer, peer_answer))
    return answer.shape == peer_answer.shape and np.allclose(
        answer, peer_answer, workload.rtol, workload.atol
    )


def _measure_peak_bytes(workload, pancrisk_timings):
    """Return pancrisk's peak memory growth. For a long job this is also the timed run."""
    if workload.once:
        with _track_resident_growth() as growth:
            pancrisk_timings.add_run(workload)
        return max(growth)
    workload.run_pancrisk()  # compiles
    tracemalloc.start()  # exact for NumPy and numba; the resident size covers other libraries
    with _track_resident_growth() as growth:
        workload.run_pancrisk()
    traced_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return max(traced_bytes, *growth)


@contextmanager
def _track_resident_growth():
    process, finished = psutil.Process(), threading.Event()
    initial_bytes, growth = process.memory_info().rss, [0]

    def sample_memory():
        while not finished.wait(0.01):
            growth.append(process.memory_info().rss - initial_bytes)

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        yield growth
    finally:
        finished.set()
        sampler.join()
