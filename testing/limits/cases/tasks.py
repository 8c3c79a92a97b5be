"""Limits of one task."""

from functools import partial

from ..assertions import Response, assert_boundary, assert_equal, wait_until
from ..cluster import Cluster
from ..registry import KIB, register_case

# Allows for the keys and length prefixes of an encoded value.
ENCODING_MARGIN_BYTES = 128


def build_output_command(size: int) -> str:
    """Returns a command that writes an output of `size` bytes, with one value of the key `k`."""
    return f"printf 'k=%0{size - 3}d\\n' 0 > $STAGGER_OUTPUT"


@register_case("security.md", "| name | {64 bytes} |")
def limit_task_name_size(cluster: Cluster, max_bytes: int) -> None:
    cluster.start_worker()
    assert_boundary(lambda size: cluster.run_job({"tasks": {"x" * size: "echo a"}}), max_bytes, f"1 to {max_bytes} ")


@register_case("security.md", "| items | {1,000,000} |")
def limit_item_count(cluster: Cluster, max_count: int) -> None:
    def apply_items(item_count: int) -> Response:
        return cluster.apply_jobs({"job": {"run": "true", "for_each": item_count}})

    assert_boundary(apply_items, max_count, f"to {max_count}")
    cluster.start_worker()
    path = f"/runs/{cluster.trigger_job('job')}/tasks"
    wait_until("items succeed", lambda: (cluster.get_json(path)[0]["items_succeeded"] or 0) > 100)
    assert_equal(cluster.get_json(path)[0]["items"], max_count)
    cluster.run_command("cancel", "job").assert_success()


@register_case("security.md", "| entries in `after` | {100} |")
def limit_upstream_count(cluster: Cluster, max_count: int) -> None:
    upstream_jobs = {f"upstream{index}": {"schedule": "@yearly", "run": "true"} for index in range(max_count + 1)}
    cluster.apply_jobs(upstream_jobs).assert_success()
    cluster.start_worker()

    def run_job(upstream_count: int) -> Response:
        return cluster.run_job({"run": "true", "after": list(upstream_jobs)[:upstream_count]})

    assert_boundary(run_job, max_count, f"limit of {max_count} items")


@register_case("security.md", "| `run`, `env`, `stdin` and `kubernetes` together | {128 KiB} |")
def limit_process_size(cluster: Cluster, max_bytes: int) -> None:
    def run_task(key: str, size: int) -> Response:
        definitions: dict[str, dict[str, object]] = {
            "run": {"run": ": " + "x" * size},
            "env": {"run": f"test ${{#A}} = {size}", "env": {"A": "x" * size}},
            "stdin": {"run": f"test $(wc -c) = {size}", "stdin": "x" * size},
        }
        return cluster.run_job(definitions[key])

    cluster.start_worker()
    for key in ["run", "env", "stdin"]:
        assert_boundary(partial(run_task, key), max_bytes, f"exceeds {max_bytes // KIB} KiB", ENCODING_MARGIN_BYTES)


@register_case("security.md", "| a secret's file | {64 KiB} |")
def limit_secret_size(cluster: Cluster, max_bytes: int) -> None:
    def run_task(size: int) -> Response:
        path = cluster.write_file("secret", "x" * size)
        return cluster.run_job({"run": f"echo $A; test ${{#A}} = {size}", "secrets": {"A": {"file": str(path)}}})

    cluster.start_worker()
    assert_boundary(run_task, max_bytes, f"limit of {max_bytes} bytes")


@register_case("security.md", "| output of one attempt | {16 MiB} |")
def limit_output_size(cluster: Cluster, max_bytes: int) -> None:
    cluster.start_worker()
    assert_boundary(lambda size: cluster.run_job({"run": build_output_command(size)}), max_bytes, f"{max_bytes} bytes")


@register_case("security.md", "| distinct keys of an output that is a blob, together | {8 KiB} |")
def limit_output_key_size(cluster: Cluster, max_bytes: int) -> None:
    def run_task(size: int) -> Response:
        return cluster.run_job({"run": f"printf '%0{size}d=%0300000d' 0 0 > $STAGGER_OUTPUT"})

    cluster.start_worker()
    assert_boundary(run_task, max_bytes, f"limit of {max_bytes} bytes")


def run_item_outputs(cluster: Cluster, item_count: int, total_size: int) -> Response:
    """Runs a task whose items together write `total_size` bytes, and a task that reads them."""
    item_size, remainder = divmod(total_size, item_count)
    value_size = f"$(({item_size - 3} + (STAGGER_ITEM < {remainder})))"
    producer = {"run": f'printf "k=%0{value_size}d\\n" 0 > $STAGGER_OUTPUT', "for_each": item_count}
    consumer = {"run": f"test $(wc -c < $STAGGER_INPUTS_FILE) -ge {total_size}", "needs": "a"}
    return cluster.run_job({"tasks": {"a": producer, "b": consumer}})


@register_case("security.md", "| outputs of all items that are not blobs, if another task reads them | {16 MiB} |")
def limit_total_item_output_size(cluster: Cluster, max_bytes: int) -> None:
    cluster.start_worker()
    assert_boundary(partial(run_item_outputs, cluster, 100), max_bytes, f"limit of {max_bytes // KIB} KiB")


@register_case("security.md", "| outputs that it reads, including blobs | {64 MiB} |")
def limit_total_input_size(cluster: Cluster, max_bytes: int) -> None:
    cluster.start_worker()
    assert_boundary(partial(run_item_outputs, cluster, 5), max_bytes, f"limit of {max_bytes} bytes")


@register_case("security.md", "| variables of parameters and outputs | {120 KiB} |")
def limit_input_size(cluster: Cluster, max_bytes: int) -> None:
    def run_tasks(size: int) -> Response:
        # The largest `stdin` makes the assignment as large as it can be without an item.
        consumer = {"run": f"test ${{#STAGGER_OUTPUT_A_K}} = {size - 3}", "needs": "a", "stdin": "x" * 127 * KIB}
        return cluster.run_job({"tasks": {"a": build_output_command(size), "b": consumer}})

    cluster.start_worker()
    assert_boundary(run_tasks, max_bytes, f"limit of {max_bytes // KIB} KiB", ENCODING_MARGIN_BYTES)


@register_case("security.md", "| one variable of a process, such as `STAGGER_ITEM`, including its name | {128 KiB} |")
def limit_variable_size(cluster: Cluster, max_bytes: int) -> None:
    def run_item(size: int) -> Response:
        item = "x" * (size - len("STAGGER_ITEM=\0"))
        return cluster.run_job({"run": f"test ${{#STAGGER_ITEM}} = {len(item)}", "for_each": [item]})

    cluster.start_worker()
    assert_boundary(run_item, max_bytes, f"limit of {max_bytes} bytes")
