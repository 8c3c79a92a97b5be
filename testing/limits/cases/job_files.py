"""Limits on the size of job files, calendars and imported files."""

import json
from datetime import date, timedelta

from ..assertions import Response, assert_boundary, assert_equal
from ..cluster import Cluster
from ..registry import KIB, MIB, register_case

# The size of a value that makes the overhead of its job negligible.
LARGE_VALUE_BYTES = 100 * KIB
# The memory of one parsed YAML value.
YAML_NODE_BYTES = 32
CRON_JOB_MANIFEST = """---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: report-{index:07}
  namespace: sales
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: report
              image: sales-report:2
              command: [python, report.py, --customer, "{index:07}"]
              env:
                - name: REGION
                  value: eu
              resources:
                requests:
                  cpu: 100m
                  memory: 256Mi
"""


def repeat_to_size(template: str, size: int, prefix: str = "") -> tuple[str, int]:
    """Returns a text of `size` bytes, and the number of times that it repeats `template`, which has an `index`."""
    count = (size - len(prefix) - 1) // len(template.format(index=0))
    text = prefix + "".join(template.format(index=index) for index in range(count))
    return text.ljust(size - 1, "#") + "\n", count


def list_dates(date_count: int) -> list[str]:
    return [str(date(2050, 1, 1) + timedelta(index)) for index in range(date_count)]


@register_case("security.md", "| job file | {128 MiB} |")
def limit_file_size(cluster: Cluster, max_bytes: int) -> None:
    template = f" job{{index:07}}:\n  schedule: '@yearly'\n  run: echo {{index:07}} {'x' * 400}\n"
    text, job_count = repeat_to_size(template, max_bytes, "jobs:\n")
    expected_error = f"limit of {max_bytes} bytes"
    cluster.apply_text(text + "\n").assert_rejection(expected_error)
    cluster.run_command("apply", cluster.write_file("jobs.yaml", text + "\n")).assert_rejection(expected_error)
    cluster.run_command("apply", cluster.write_file("jobs.yaml", text)).assert_success()
    assert_equal(cluster.get_json("/status")["jobs"], job_count)


@register_case("security.md", "| job file with its aliases expanded | {512 MiB} |")
def limit_alias_expansion(cluster: Cluster, max_bytes: int) -> None:
    def apply_aliases(alias_count: int) -> Response:
        jobs = "".join(f" job{index}: *job\n" for index in range(alias_count))
        return cluster.apply_text(f"x-job: &job {{ run: cat, stdin: {'x' * LARGE_VALUE_BYTES} }}\njobs:\n{jobs}")

    assert_boundary(apply_aliases, max_bytes // LARGE_VALUE_BYTES, f"limit of {max_bytes} bytes", margin=10)


@register_case("security.md", "| YAML nesting | {32} levels |")
def limit_nesting_depth(cluster: Cluster, max_depth: int) -> None:
    def apply_lists(depth: int) -> Response:
        return cluster.apply_text(f"jobs:\nx-lists: &lists {'[' * depth}{']' * depth}")

    assert_boundary(apply_lists, max_depth, f"limit of {max_depth} levels")


@register_case("job-files.md", "| memory of one job | {128 MiB} |")
def limit_job_memory(cluster: Cluster, max_bytes: int) -> None:
    def apply_tasks(task_count: int) -> Response:
        tasks = {f"task{index}": "cat" for index in range(task_count)}
        return cluster.apply_jobs({"job": {"stdin": "x" * LARGE_VALUE_BYTES, "tasks": tasks}})

    task_count = max_bytes // LARGE_VALUE_BYTES
    apply_tasks(task_count + 1).assert_rejection(f"limit of {max_bytes} bytes for one job")
    # A job just below this limit is expanded completely, and then exceeds the limit on its encoded definition.
    apply_tasks(task_count - task_count // 50).assert_rejection("bytes: split the job")


@register_case("job-files.md", "| memory of the parsed YAML | {640 MiB} |")
def limit_parsed_yaml_memory(cluster: Cluster, max_bytes: int) -> None:
    list_length = MIB // YAML_NODE_BYTES

    def apply_lists(list_count: int) -> Response:
        return cluster.apply_text("jobs:\nx-lists: &lists\n" + f"- [{'0,' * list_length}]\n" * list_count)

    assert_boundary(apply_lists, max_bytes // MIB, f"limit of {max_bytes} bytes", margin=1)


@register_case("job-files.md", "| items in one list or map | {2,000,000} |")
def limit_collection_length(cluster: Cluster, max_length: int) -> None:
    def apply_list(length: int) -> Response:
        return cluster.apply_text(f"jobs:\nx-list: &list [{'0,' * length}]")

    assert_boundary(apply_list, max_length, f"limit of {max_length} items")


@register_case("job-files.md", "| calendars | {1,000} |")
def limit_calendar_count(cluster: Cluster, max_count: int) -> None:
    def apply_calendars(calendar_count: int) -> Response:
        aliases = "".join(f" calendar{index}: *dates\n" for index in range(calendar_count))
        return cluster.apply_text(f"x-dates: &dates {json.dumps(list_dates(10_000))}\ncalendars:\n{aliases}")

    assert_boundary(apply_calendars, max_count, f"limit of {max_count} calendars")


@register_case("job-files.md", "| teams in one `team_weights` | {1,000} |")
def limit_weighted_team_count(cluster: Cluster, max_count: int) -> None:
    def apply_pool(team_count: int) -> Response:
        weights = {f"team{index}": 2 for index in range(team_count)}
        return cluster.apply_jobs({}, pools={"pool": {"slots": 1, "team_weights": weights}})

    assert_boundary(apply_pool, max_count, f"limit of {max_count}")


def apply_calendar_rules(cluster: Cluster, rules: list[str]) -> Response:
    events = "".join(f"BEGIN:VEVENT\nDTSTART;VALUE=DATE:19700101\nRRULE:{rule}\nEND:VEVENT\n" for rule in rules)
    cluster.write_file("days.ics", f"BEGIN:VCALENDAR\n{events}END:VCALENDAR\n")
    text = "calendars: { days: [days.ics] }\njobs: { job: { schedule: '@daily', except: days } }"
    return cluster.run_command("apply", cluster.write_file("jobs.yaml", text))


@register_case("schedules.md", "A calendar has at most {10,000} dates")
def limit_calendar_date_count(cluster: Cluster, max_count: int) -> None:
    def apply_rule(date_count: int) -> Response:
        return apply_calendar_rules(cluster, [f"FREQ=DAILY;COUNT={date_count}"])

    assert_boundary(apply_rule, max_count, f"limit of {max_count} dates")


@register_case("schedules.md", "The rules of all calendars may span {30 million} days in total")
def limit_calendar_rule_span(cluster: Cluster, max_days: int) -> None:
    def apply_rules(rule_count: int) -> Response:
        return apply_calendar_rules(cluster, ["FREQ=YEARLY"] * rule_count)

    rule_count = max_days // (date(2100, 1, 1) - date(1970, 1, 1)).days
    assert_boundary(apply_rules, rule_count, f"limit of {max_days} searched days", margin=rule_count // 50)


def assert_import_boundary(cluster: Cluster, kind: str, template: str, max_bytes: int) -> None:
    def import_text(text: str) -> Response:
        return cluster.run_offline_command("import", kind, cluster.write_file("input", text), "--timezone", "UTC")

    text, job_count = repeat_to_size(template, max_bytes)
    import_text(text + "\n").assert_rejection(f"limit of {max_bytes} bytes")
    assert_equal(import_text(text).assert_success().count("schedule:"), job_count)


@register_case("security.md", "| imported crontab | {16 MiB} |", is_concurrent=True)
def limit_crontab_size(cluster: Cluster, max_bytes: int) -> None:
    assert_import_boundary(cluster, "crontab", "0 2 * * * /usr/local/bin/report --customer {index:07}\n", max_bytes)


@register_case("security.md", "| imported CronJob manifests | {128 MiB} |", is_concurrent=True)
def limit_manifest_size(cluster: Cluster, max_bytes: int) -> None:
    assert_import_boundary(cluster, "kubernetes", CRON_JOB_MANIFEST, max_bytes)
