"""Tries each documented limit just below and just above its value, with every Stagger process limited to 2 GiB."""

import argparse
import importlib
import multiprocessing
import os
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

from .cluster import Cluster
from .documentation import iter_documentation_errors
from .registry import CASES, MIB, UNTRIED_LIMITS


def run_case(binary: Path, case_index: int) -> int | None:
    """Prints the result of a case. Returns the peak memory of its servers in MiB, or None if it failed."""
    case, started_at, error_text = CASES[case_index], time.monotonic(), ""
    quantities = [quantity for citation in case.citations for quantity in citation.parse_quantities()]
    with Cluster(binary) as cluster:
        try:
            case.function(cluster, *quantities)
            cluster.assert_servers_respond()
        except Exception:  # noqa: BLE001 - The remaining cases must still run.
            error_text = f"\n{traceback.format_exc()[-3000:]}{cluster.format_log_tails()}"
        peak_mib = cluster.get_peak_server_bytes() // MIB
    result, duration = "FAILED" if error_text else "ok", time.monotonic() - started_at
    print(f"{result:<6} {duration:6.1f} s {peak_mib:5} MiB  {case.name}{error_text}", flush=True)
    return None if error_text else peak_mib


def run_cases(binary: Path, name_filter: str) -> bool:
    started_at = time.monotonic()
    indexes = [index for index, case in enumerate(CASES) if name_filter in case.name]
    if not indexes:
        sys.exit(f"no case has `{name_filter}` in its name")
    concurrent_cases = [(binary, index) for index in indexes if CASES[index].is_concurrent]
    # Separate processes keep the large inputs of other cases from delaying the measurement of a timeout.
    with multiprocessing.get_context("fork").Pool(len(concurrent_cases) or 1) as pool:
        concurrent_results = pool.starmap_async(run_case, concurrent_cases, chunksize=1)
        results = [run_case(binary, index) for index in indexes if not CASES[index].is_concurrent]
        results += concurrent_results.get()
    peaks = [peak_mib for peak_mib in results if peak_mib is not None]
    for limit in [] if name_filter else UNTRIED_LIMITS:
        print(f"not tried: {limit.citation.get_text()}\n    {limit.reason}; covered by {limit.test_name}")
    print(
        f"{len(peaks)} of {len(results)} cases passed in {time.monotonic() - started_at:.0f} s, "
        f"with at most {max(peaks, default=0)} MiB in a server"
    )
    return len(peaks) == len(results)


def main() -> None:
    parser = argparse.ArgumentParser(prog="testing/limits/run", description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("binary", nargs="?", type=Path, help="a release build of stagger")
    mode.add_argument("--check-docs", action="store_true", help="only check that each documented limit has a case")
    parser.add_argument("filter", nargs="?", default="", help="run only the cases whose name contains this text")
    arguments = parser.parse_args()

    importlib.import_module(".cases", __package__)
    # An exit through an exception stops the processes of the current case.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    # The memory limit counts thread stacks even if they are unused, and a query process has 256 MiB for each CPU.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    has_passed = arguments.check_docs or run_cases(arguments.binary.resolve(), arguments.filter)
    sys.exit("\n".join(iter_documentation_errors()) or int(not has_passed))


if __name__ == "__main__":
    main()
