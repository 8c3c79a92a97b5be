"""The limits that no case tries, each with the reason and with the Rust test that covers it."""

from ..registry import register_untried_limit

for row in [
    "| lookups of up to 1,000 rows | 8 | 4 |",
    "| longer lists and scans | 2 | 1 |",
    "| plans of reruns and backfills | 2 | 1 |",
    "| forecasts | 1 | 1 |",
]:
    register_untried_limit(
        "security.md",
        row,
        "a client can neither hold nor observe these permits",
        "admits_page_lookup_and_other_tenant_while_classes_are_saturated",
    )
for row in ["| age | 14 days |", "| all finished logs | `--log-size`: 10,240 MiB,"]:
    register_untried_limit(
        "workers.md",
        row,
        "it requires old logs, or 10 GiB of logs",
        "deletes_expired_logs_then_oldest_archived_logs_then_unarchived_logs",
    )
for row, test_name in [
    ("| blobs of one team | 2 GiB |", "evicts_oldest_closed_launch_at_team_limit_but_never_open_one"),
    ("| blobs of all teams, and so on each server's disk | 16 GiB |", "evicts_from_largest_team_at_cluster_limit"),
    ("| cache of one worker | 512 MiB |", "evicts_least_recently_used_blob_and_returns_no_corrupt_or_foreign_blob"),
]:
    register_untried_limit("blobs.md", row, "it requires gigabytes of outputs", test_name)
register_untried_limit(
    "workers.md",
    "if one has less than 1 MiB free",
    "it requires a separate file system",
    "rejects_missing_or_full_directory",
)
register_untried_limit(
    "workers.md",
    "An error text of more than 5 KiB is shortened",
    "a task does not control the text",
    "shortens_only_text_above_limit",
)
register_untried_limit(
    "alerts.md",
    "It queues up to 64 MiB of messages",
    "a client does not control the length of the queue",
    "drops_newest_message_of_largest_team_and_serves_teams_in_rotation",
)
register_untried_limit(
    "notifications.md",
    "A notification that is undelivered after a day is dropped",
    "it requires a day of retries",
    "doubles_retry_delay_and_drops_notification_after_delivery_timeout",
)
for text in [
    "A key is retained for 10 minutes, and after that for as long as it is among the latest 10,000 keys",
    "Of the responses over 256 bytes, the newest 16 MiB are",
]:
    register_untried_limit(
        "api.md",
        text,
        "it requires 10 minutes, or responses that do not compress",
        "evicts_large_responses_and_retains_their_keys",
    )
register_untried_limit(
    "api.md",
    "A response over 2 MiB is not stored",
    "it requires a response that does not compress",
    "stores_only_response_within_compressed_size_limit",
)
register_untried_limit(
    "pipelines.md",
    "back to the 1,000th most recent gap between them",
    "the retained gaps are not observable",
    "evicts_oldest_range_only_above_limit",
)
register_untried_limit(
    "security.md",
    "| downstream jobs of a backfill | 400 |",
    "it is checked before anything is committed",
    "limits_downstream_jobs",
)
register_untried_limit(
    "security.md",
    "| failed items in a rerun of a task that is in progress | 1,000 |",
    "it requires 1,001 failed processes",
    "limits_failed_items_of_task_in_progress",
)
register_untried_limit(
    "security.md",
    "A token's 256 latest sign-outs are recorded",
    "it requires browser sessions",
    "never_reinstates_session_at_revocation_limit",
)
for text, test_name in [
    ("A user can have 32 sessions", "evicts_only_own_session_at_user_limit"),
    ("and a cluster 20,000", "evicts_first_session_to_expire_at_cluster_limit"),
    ("of which the file may list 1,000. Their grants may name 64 teams", "explains_why_user_is_rejected"),
    ("a value of more than 255 bytes", "rejects_unprintable_and_long_names"),
    ("at most 4 invalid authorization codes", "limits_failures_of_each_client_without_blocking_others"),
    ("and 16 for all clients of one proxy", "limits_failures_of_each_client_without_blocking_others"),
    ("share 4 KiB of cookies", "oidc_session_has_grants_of_groups_on_every_server_until_it_is_ended"),
    ("exceed 1,600 bytes", "oidc_session_has_grants_of_groups_on_every_server_until_it_is_ended"),
]:
    register_untried_limit("sso.md", text, "it requires an identity provider", test_name)
for row in [
    "| a read | 30 s |",
    "| an action, a preview, a query, a download, a forecast or a log | 1 hour |",
    "| any request, if the server also answers no checks | about 20 s |",
]:
    register_untried_limit("pages.md", row, "it requires a browser", "python_navigates_large_cluster_in_chromium")
