"""Limits of one worker."""

from ..assertions import Response, assert_equal, wait_until
from ..cluster import Cluster
from ..registry import KIB, register_case


@register_case("security.md", "| slots of one worker | {4,096} |")
def limit_worker_slots(cluster: Cluster, max_slots: int) -> None:
    cluster.run_command("worker", "--slots", max_slots + 1).assert_rejection(f"0..={max_slots}")
    worker = cluster.start_worker(max_slots)
    command = "echo >> started; exec sleep 600"
    cluster.apply_jobs({"job": {"run": command, "for_each": max_slots + 1}}).assert_success()
    started_path, launch = cluster.write_file("started", ""), cluster.trigger_job("job")
    wait_until("every slot is in use", lambda: started_path.stat().st_size >= max_slots)
    assert_equal(cluster.get_json("/workers")[0]["running"], max_slots)
    cluster.run_command("cancel", "job").assert_success()
    wait_until("the attempts have stopped", lambda: cluster.get_json(f"/runs/{launch}?wait=10")["finished_at"])
    assert_equal((started_path.stat().st_size, worker.poll()), (max_slots, None))


@register_case("workers.md", "It needs {64} files, plus one for each slot")
def limit_worker_open_files(cluster: Cluster, base_count: int) -> None:
    slot_count = 100
    for requested_slots in [slot_count, slot_count + 1]:
        cluster.start_worker(requested_slots, open_file_limit=base_count + slot_count)
    assert_equal([worker["slots"] for worker in cluster.get_json("/workers")], [slot_count, slot_count])
    cluster.run_job({"run": "sleep 1", "for_each": 2 * slot_count}).assert_success()


@register_case("workers.md", "| one log | its first {16 MiB} and its last {64 KiB}, with a marker between them |")
def limit_log_size(cluster: Cluster, head_bytes: int, tail_bytes: int) -> None:
    def read_log(size: int) -> str:
        cluster.run_job({"run": f"head -c {size} /dev/zero | tr '\\0' x"}).assert_success()
        return cluster.run_command("logs", "job").assert_success().removesuffix("\n")

    cluster.start_worker()
    assert_equal(read_log(head_bytes + tail_bytes), "x" * (head_bytes + tail_bytes))
    head, marker, tail = read_log(head_bytes + tail_bytes + 1).split("\n")
    assert_equal((len(head), marker, len(tail)), (head_bytes, "[stagger: 1 bytes omitted]", tail_bytes))


@register_case("workers.md", "may take half of the NATS `max_payload`, which is {1 MiB} by default")
def limit_assignment_size(cluster: Cluster, max_payload_bytes: int) -> None:
    def run_item(size: int) -> Response:
        return cluster.run_job({"run": "true", "for_each": ["x" * size]})

    cluster.start_worker()
    run_item(max_payload_bytes // 2 + 1).assert_rejection("half of the NATS max_payload")
    # The worker receives this assignment, but no process can have a variable of that size.
    run_item(max_payload_bytes // 2 - KIB).assert_rejection("the environment variable STAGGER_ITEM")
