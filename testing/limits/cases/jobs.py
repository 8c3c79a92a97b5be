"""Limits of one job."""

from ..assertions import Response, assert_boundary
from ..cluster import LOOPBACK_HOST, Cluster
from ..registry import DAY_SECONDS, KIB, register_case
from .job_files import list_dates


@register_case("security.md", "| name | {128 bytes} |")
def limit_job_name_size(cluster: Cluster, max_bytes: int) -> None:
    cluster.start_worker()
    assert_boundary(lambda size: cluster.run_job({"run": "echo a"}, "x" * size), max_bytes, f"{max_bytes} bytes")


@register_case("security.md", "| definition, including its defaults | {3 MiB} |")
def limit_definition_size(cluster: Cluster, max_bytes: int) -> None:
    def run_tasks(total_bytes: int) -> Response:
        stdin_sizes = [len(range(index, total_bytes, 32)) for index in range(32)]
        tasks = {f"task{index}": {"run": "wc", "stdin": "x" * size} for index, size in enumerate(stdin_sizes)}
        return cluster.run_job({"tasks": tasks})

    # The definition is one log entry, which the leader must also be able to replicate.
    cluster.start_servers(3)
    cluster.start_worker()
    assert_boundary(run_tasks, max_bytes, f"limit of {max_bytes} bytes", margin=4 * KIB)


@register_case("security.md", "| schedules | {100} |", "| one schedule expression | {1,024 bytes} |")
def limit_schedules(cluster: Cluster, max_count: int, max_bytes: int) -> None:
    def apply_schedules(count: int, size: int) -> Response:
        suffixes = [f"{10 + index % 50} {index // 50} 1 1 *" for index in range(count)]
        schedules = [("0," * size)[: size - len(suffix)] + suffix for suffix in suffixes]
        return cluster.apply_jobs({"job": {"schedule": schedules}})

    assert_boundary(lambda count: apply_schedules(count, max_bytes), max_count, f"limit of {max_count} items")
    assert_boundary(lambda size: apply_schedules(1, size), max_bytes, f"at most {max_bytes} bytes")


@register_case("security.md", "| excepted days | {10,000} |")
def limit_excepted_day_count(cluster: Cluster, max_count: int) -> None:
    def apply_days(day_count: int) -> Response:
        return cluster.apply_jobs({"job": {"schedule": "@daily", "except": list_dates(day_count)}})

    assert_boundary(apply_days, max_count, f"limit of {max_count} items")


@register_case(
    "security.md",
    "| `description` | {4,096 bytes} |",
    "| `owner` | {256 bytes} |",
    "| `runbook_url` | {2,048 bytes} |",
    "| one tag or `group` | {64 bytes} |",
)
def limit_metadata_sizes(cluster: Cluster, *limits: int) -> None:
    def assert_key_limit(key: str, max_bytes: int) -> None:
        def apply_value(size: int) -> Response:
            return cluster.apply_jobs({"job": {"run": "true", key: "https://example.com/".ljust(size, "x")}})

        assert_boundary(apply_value, max_bytes, f"limit of {max_bytes} bytes")

    keys = ["description", "owner", "runbook_url", "tags", "group"]
    for key, max_bytes in zip(keys, [*limits, limits[-1]], strict=True):
        assert_key_limit(key, max_bytes)


@register_case(
    "security.md",
    "| `tags` | {20} |",
    "| parameters that are declared as maps | {100} |",
    "| `choices` of a parameter | {1,000} |",
)
def limit_tag_and_parameter_counts(cluster: Cluster, max_tags: int, max_parameters: int, max_choices: int) -> None:
    def list_names(count: int) -> list[str]:
        return [f"name{index}" for index in range(count)]

    def apply_parameters(parameter_count: int, choice_count: int) -> Response:
        parameters = {name: {"choices": list_names(choice_count)} for name in list_names(parameter_count)}
        return cluster.apply_jobs({"job": {"run": "true", "params": parameters}})

    assert_boundary(
        lambda count: cluster.apply_jobs({"job": {"tags": list_names(count)}}), max_tags, f"{max_tags} items"
    )
    assert_boundary(lambda count: apply_parameters(count, 1), max_parameters, f"{max_parameters} parameters")
    assert_boundary(lambda count: apply_parameters(max_parameters, count), max_choices, f"{max_choices} items")


@register_case("security.md", "| webhooks | {10} |")
def limit_webhook_count(cluster: Cluster, max_count: int) -> None:
    def apply_webhooks(webhook_count: int) -> Response:
        urls = [f"http://{LOOPBACK_HOST}:{cluster.http_port}/{index}" for index in range(webhook_count)]
        return cluster.apply_jobs({"job": {"run": "true", "notify": urls}})

    assert_boundary(apply_webhooks, max_count, f"limit of {max_count} items")


@register_case("security.md", "| `on_message` subject | {255 bytes} |")
def limit_subject_size(cluster: Cluster, max_bytes: int) -> None:
    def apply_subject(size: int) -> Response:
        return cluster.apply_jobs({"job": {"on_message": "x" * size}})

    assert_boundary(apply_subject, max_bytes, f"limit of {max_bytes} bytes")
    assert "job@" in cluster.run_command("send", "x" * max_bytes).assert_success()


@register_case("alerts.md", "Tasks receive the message body, up to {32 KiB} of text")
def limit_message_size(cluster: Cluster, max_bytes: int) -> None:
    cluster.start_worker()
    command = f"test ${{#STAGGER_MESSAGE}} = {max_bytes}"
    cluster.apply_jobs({"job": {"on_message": "subject", "run": command}}).assert_success()
    response = assert_boundary(
        lambda size: cluster.run_command("send", "subject", "x" * size), max_bytes, f"limit of {max_bytes} bytes"
    )
    cluster.wait_for_run(response.text.strip()).assert_success()


@register_case("security.md", "| tasks | {10,000} |")
def limit_task_count(cluster: Cluster, max_count: int) -> None:
    def run_tasks(task_count: int) -> Response:
        return cluster.run_job({"tasks": {f"task{index}": {"run": ["true"]} for index in range(task_count)}})

    cluster.start_worker(32)
    assert_boundary(run_tasks, max_count, f"1 to {max_count} tasks")


@register_case("security.md", "| `max_backlog` | {10,000} |")
def limit_backlog_length(cluster: Cluster, max_length: int) -> None:
    def apply_backlog(length: int) -> Response:
        return cluster.apply_jobs({"job": {"run": "true", "max_backlog": length}})

    assert_boundary(apply_backlog, max_length, f"to {max_length}")


@register_case("security.md", "| any duration | {366 days} |")
def limit_durations(cluster: Cluster, max_seconds: int) -> None:
    cluster.start_worker()
    keys = ["spread", "grace", "timeout", "background_timeout", "backoff", "poll", "expected", "deadline"]
    for key in keys:

        def run_job(seconds: int, key: str = key) -> Response:
            return cluster.run_job({"schedule": "@yearly", "run": "true", "retries": 1, key: f"{seconds}s"})

        assert_boundary(run_job, max_seconds, f"maximum of {max_seconds // DAY_SECONDS}d")
