//! The keys that determine when a job launches and what it reports.

use stagger_model::{
    CatchupPolicy, JobSpec, MessageTrigger, OverlapPolicy, ScheduleCalendar, ShiftDirection,
    SpreadWindow, format_duration,
};
use stagger_timetable::resolve_time_zone;

use super::drafts::{JobDraft, defer_entry};
use super::metadata::JOB_METADATA_KEYS;
use super::notify::{NOTIFY_VALUE_TYPE, read_notify_rules, write_notify_rules};
use super::pipeline::PIPELINE_KEYS;
use super::task::{find_task_key, iter_task_keys};
use crate::declaration::DefaultValue::*;
use crate::declaration::ValueType::*;
use crate::declaration::{FieldDescriptor, FieldWriter, KeyDeclaration, ParseContext, read_fields};
use crate::diagnostics::Diagnostic;
use crate::yaml::MapEntry;

const MAX_SCHEDULES: usize = 100;
/// Bounds the log entry size, because a whole backlog is launched in one Raft log entry.
const MAX_BACKLOG: u32 = 10_000;

const JOB_KEYS: &[KeyDeclaration<JobSpec>] = &[
    KeyDeclaration {
        name: "schedule",
        value_type: OneOrMany(&Scalar("cron expression")),
        default: Unset,
        example: r#""@daily""#,
        meaning: "The [times](schedules.md) at which the job launches. A job without a schedule \
            launches only when it is triggered.",
        parse: |job, entry, _| parse_schedule(job, entry),
        diff: |job, field| field.write_optional_value(job.timing.format_schedules()),
    },
    KeyDeclaration {
        name: "timezone",
        value_type: Scalar("IANA time zone"),
        default: Literal("UTC"),
        example: "Europe/Berlin",
        meaning: "The time zone of the job's schedule and dates.",
        parse: |job, entry, _| read_timezone(entry).map(|name| job.spec.timing.timezone = name),
        diff: |job, field| field.write_value(job.timing.get_timezone()),
    },
    KeyDeclaration {
        name: "spread",
        value_type: Scalar("duration, `auto` or `none`"),
        default: Literal("none"),
        example: "2h",
        meaning: "The [window](schedules.md#spread) after the scheduled time in which the job \
            launches.",
        parse: |job, entry, _| read_spread(entry).map(|spread| job.spec.timing.spread = spread),
        diff: |job, field| field.write_optional_value(job.timing.spread),
    },
    KeyDeclaration {
        name: "catchup",
        value_type: Keyword(CatchupPolicy::KEYWORDS),
        default: Literal("all"),
        example: "latest",
        meaning: "Which [late launches](schedules.md#catch-up) still happen.",
        parse: |job, entry, _| entry.parse_value().map(|catchup| job.spec.catchup = catchup),
        diff: |job, field| field.write_value(job.catchup),
    },
    KeyDeclaration {
        name: "grace",
        value_type: Duration,
        default: Literal("60s"),
        example: "5m",
        meaning: "The delay after which a launch counts as late for `catchup`.",
        parse: |job, entry, _| entry.read_duration().map(|grace| job.spec.grace = grace),
        diff: |job, field| field.write_value(format_duration(job.grace)),
    },
    KeyDeclaration {
        name: "overlap",
        value_type: Keyword(OverlapPolicy::KEYWORDS),
        default: Literal("queue"),
        example: "skip",
        meaning: "What happens to a launch while an earlier run is active. `replace` cancels the \
            earlier run, then starts the new one.",
        parse: |job, entry, _| entry.parse_value().map(|overlap| job.spec.overlap = overlap),
        diff: |job, field| field.write_value(job.overlap),
    },
    KeyDeclaration {
        name: "max_backlog",
        value_type: Count,
        default: Literal("100"),
        example: "10",
        meaning: "The maximum number of catch-up launches and of queued runs. Beyond it, the \
            oldest launches are skipped and the oldest queued runs are cancelled.",
        parse: |job, entry, _| {
            entry.read_integer(1..=MAX_BACKLOG).map(|limit| job.spec.max_backlog = limit)
        },
        diff: |job, field| field.write_value(job.max_backlog),
    },
    KeyDeclaration {
        name: "start",
        value_type: Scalar("date or time"),
        default: Unset,
        example: "2027-01-01",
        meaning: "The first [date or time](schedules.md#calendars) at which the schedule applies.",
        parse: |job, entry, _| defer_entry(&mut job.start, entry),
        diff: |job, field| {
            field.write_optional_value(get_calendar(job).and_then(|calendar| calendar.start))
        },
    },
    KeyDeclaration {
        name: "end",
        value_type: Scalar("date or time"),
        default: Unset,
        example: "2037-12-31",
        meaning: "The last [date or time](schedules.md#calendars) at which the schedule applies.",
        parse: |job, entry, _| defer_entry(&mut job.end, entry),
        diff: |job, field| {
            field.write_optional_value(get_calendar(job).and_then(|calendar| calendar.end))
        },
    },
    KeyDeclaration {
        name: "except",
        value_type: OneOrMany(&Scalar("date or calendar name")),
        default: Unset,
        example: "[2027-05-31, 2027-12-24]",
        meaning: "The [dates](schedules.md#calendars) on which the job does not launch.",
        parse: |job, entry, context| {
            context.calendars.resolve_excluded_dates(entry).map(|days| job.calendar.except = days)
        },
        diff: |job, field| {
            field.write_list(get_calendar(job).into_iter().flat_map(|calendar| &calendar.except))
        },
    },
    KeyDeclaration {
        name: "shift",
        value_type: Keyword(ShiftDirection::KEYWORDS),
        default: Unset,
        example: "later",
        meaning: "Moves a launch on an `except` date to the nearest weekday that is not excluded, \
            instead of skipping it.",
        parse: |job, entry, _| entry.parse_value().map(|shift| job.calendar.shift = Some(shift)),
        diff: |job, field| {
            field.write_optional_value(get_calendar(job).and_then(|calendar| calendar.shift))
        },
    },
    KeyDeclaration {
        name: "paused",
        value_type: Boolean,
        default: Literal("false"),
        example: "true",
        meaning: "Pauses the job. `stagger apply` pauses the job when this key is added, and \
            resumes the job when it is removed. In between, `stagger pause` and `stagger \
            resume` still work.",
        parse: |job, entry, _| entry.read_bool().map(|paused| job.spec.paused = paused),
        diff: |job, field| field.write_value(job.paused),
    },
    KeyDeclaration {
        name: "on_message",
        value_type: AnyOf(&[Scalar("NATS subject"), Object(&MESSAGE_FIELDS)]),
        default: Unset,
        example: "{ subject: files.arrived.* }",
        meaning: "Also launches the job for each [message](alerts.md#launching-on-a-message) on a \
            NATS subject.",
        parse: |job, entry, _| {
            read_message_trigger(entry).map(|trigger| job.spec.on_message = Some(trigger.into()))
        },
        diff: |job, field| {
            field.write_optional_value(job.on_message.as_deref().map(format_message_trigger))
        },
    },
    KeyDeclaration {
        name: "deadline",
        value_type: Duration,
        default: Unset,
        example: "6h",
        meaning: "Raises an [alert](alerts.md) if a run has not succeeded this long after its \
            scheduled time.",
        parse: |job, entry, _| {
            entry.read_duration().map(|deadline| job.spec.deadline = Some(deadline))
        },
        diff: |job, field| field.write_optional_value(job.deadline.map(format_duration)),
    },
    KeyDeclaration {
        name: "metrics",
        value_type: Boolean,
        default: Literal("false"),
        example: "true",
        meaning: "Exports [per-job gauges](monitoring.md#metrics). A job with a `deadline` always \
            has them.",
        parse: |job, entry, _| entry.read_bool().map(|metrics| job.spec.metrics = metrics),
        diff: |job, field| field.write_value(job.metrics),
    },
    KeyDeclaration {
        name: "notify",
        value_type: NOTIFY_VALUE_TYPE,
        default: Unset,
        example: "{ url: https://example.com/hook, format: json }",
        meaning: "The [destinations](notifications.md) that receive the job's [alerts](alerts.md).",
        parse: |job, entry, _| read_notify_rules(entry).map(|rules| job.spec.notify = rules),
        diff: |job, field| write_notify_rules(&job.notify, field),
    },
];

const MESSAGE_FIELDS: [FieldDescriptor; 3] = [
    FieldDescriptor {
        name: "subject",
        value_type: Scalar("NATS subject"),
        default: Required,
        example: "orders.created",
        meaning: "The subject, which may have wildcards after its first token.",
    },
    FieldDescriptor {
        name: "signed",
        value_type: Boolean,
        default: Literal("true"),
        example: "false",
        meaning: "Whether a message must be signed with a token that may trigger the job.",
    },
    FieldDescriptor {
        name: "shared",
        value_type: Boolean,
        default: Literal("false"),
        example: "true",
        meaning: "Whether other teams' jobs that also set `shared` may receive the same messages.",
    },
];

fn iter_job_keys() -> impl Iterator<Item = &'static KeyDeclaration<JobSpec>> {
    JOB_KEYS.iter().chain(JOB_METADATA_KEYS)
}

/// Lists the job's own keys. A job also accepts every other task key.
pub(crate) fn list_job_fields() -> Vec<FieldDescriptor> {
    iter_job_keys()
        .map(KeyDeclaration::to_field)
        .chain(PIPELINE_KEYS.iter().map(KeyDeclaration::to_field))
        .collect()
}

pub(crate) fn parse_job_entries<'a>(
    job: &mut JobDraft<'a>,
    entries: &[MapEntry<'a>],
    context: &mut ParseContext,
) {
    for entry in entries {
        let result = if let Some(key) = iter_job_keys().find(|key| key.name == entry.key) {
            (key.parse)(job, entry, context)
        } else if let Some(key) = PIPELINE_KEYS.iter().find(|key| key.name == entry.key) {
            (key.parse)(job, entry, context)
        } else if let Some(key) = find_task_key(&entry.key) {
            (key.parse)(&mut job.task, entry, context)
        } else {
            let job_names = list_job_fields().into_iter().map(|field| field.name);
            let names = Vec::from_iter(job_names.chain(iter_task_keys().map(|key| key.name)));
            Err(entry.diagnose_unknown_key(&names))
        };
        result.unwrap_or_else(|diagnostic| context.diagnostics.push(diagnostic));
    }
}

pub(crate) fn write_job_keys(job: &JobSpec, writer: &mut FieldWriter) {
    writer.write_keys("", iter_job_keys(), job);
    if let Some(pipeline) = job.pipeline.as_deref() {
        writer.write_keys("", PIPELINE_KEYS, pipeline);
    }
}

/// Reports the first key in `entries` that has no effect because a required key is missing. Returns `None` if any
/// key is unknown.
pub(crate) fn find_ineffective_key(job: &JobDraft, entries: &[MapEntry]) -> Option<Diagnostic> {
    let is_job_key = |name: &str| iter_job_keys().any(|key| key.name == name);
    let requires_task = |name: &str| {
        !is_job_key(name)
            && (PIPELINE_KEYS.iter().any(|key| key.name == name) || find_task_key(name).is_some())
    };
    let has_key = |name| entries.iter().any(|entry| entry.key == name);
    let find_missing_key = |entry: &MapEntry| match &*entry.key {
        name if !job.task.has_command() && job.tasks.is_none() && requires_task(name) => {
            Some("run")
        }
        "shift" if job.calendar.except.is_empty() && !has_key("except") => Some("except"),
        "start" | "end" | "except"
            if job.spec.timing.schedules.is_empty() && !has_key("schedule") =>
        {
            Some("schedule")
        }
        _ => None,
    };
    let (ineffective_entry, required_key) =
        entries.iter().find_map(|entry| Some((entry, find_missing_key(entry)?)))?;
    let is_known = |entry: &MapEntry| is_job_key(&entry.key) || requires_task(&entry.key);
    entries.iter().all(is_known).then(|| {
        ineffective_entry.position.to_diagnostic(format!(
            "`{}` has no effect in a job without `{required_key}`: add `{required_key}`, or remove the key",
            ineffective_entry.key
        ))
    })
}

fn get_calendar(job: &JobSpec) -> Option<&ScheduleCalendar> {
    job.timing.calendar.as_deref()
}

fn parse_schedule(job: &mut JobDraft, entry: &MapEntry) -> Result<(), Diagnostic> {
    let items = entry.read_list(MAX_SCHEDULES)?;
    let normalize_whitespace =
        |text: &str| Vec::from_iter(text.split_whitespace()).join(" ").into();
    job.spec.timing.schedules = items
        .iter()
        .map(|item| item.read_text(&entry.key).map(normalize_whitespace))
        .collect::<Result<_, _>>()?;
    job.schedule_positions = items.iter().map(|item| item.position).collect();
    Ok(())
}

/// Returns `None` for UTC.
fn read_timezone(entry: &MapEntry) -> Result<Option<Box<str>>, Diagnostic> {
    let zone = resolve_time_zone(entry.read_text()?)
        .map_err(|reason| entry.node.position.to_diagnostic(reason))?;
    Ok(zone.iana_name().filter(|&name| name != "UTC").map(Into::into))
}

fn read_spread(entry: &MapEntry) -> Result<Option<SpreadWindow>, Diagnostic> {
    match &*entry.read_text()?.to_ascii_lowercase() {
        "auto" => Ok(Some(SpreadWindow::Auto)),
        "none" | "0s" => Ok(None),
        _ => match entry.read_duration() {
            Ok(window) if window.subsec_nanos() == 0 => {
                Ok(Some(SpreadWindow::Seconds(window.as_secs() as u32)))
            }
            Ok(_) => entry.reject_scalar("expected a whole number of seconds"),
            Err(diagnostic) => {
                Err(diagnostic.position.to_diagnostic(format!("{}, or `auto`", diagnostic.message)))
            }
        },
    }
}

fn format_message_trigger(MessageTrigger { subject, signed, shared }: &MessageTrigger) -> String {
    let signed_label = if *signed { "" } else { " (unsigned)" };
    format!("{subject}{signed_label}{}", if *shared { " (shared)" } else { "" })
}

fn read_message_trigger(entry: &MapEntry) -> Result<MessageTrigger, Diagnostic> {
    let [subject, signed, shared] = read_fields(entry, &MESSAGE_FIELDS)?;
    let subject = subject.ok_or_else(|| {
        entry.node.position.to_diagnostic("`on_message` is missing the required key `subject`: add a NATS subject, such as files.arrived.*")
    })?;
    let (subject_bytes, max_bytes) =
        (subject.read_text()?.len(), MessageTrigger::MAX_SUBJECT_BYTES);
    if subject_bytes > max_bytes {
        return subject.reject_value(format!(
            "the subject is {subject_bytes} bytes, which exceeds the limit of {max_bytes} bytes; shorten the subject"
        ));
    }
    let tokens: Vec<_> = subject.read_text()?.split('.').collect();
    let is_literal = |token: &&str| {
        !token.is_empty() && token.chars().all(|c| c.is_ascii_graphic() && !matches!(c, '*' | '>'))
    };
    let (last_token, leading_tokens) =
        tokens.split_last().expect("split returns at least one token");
    if !(is_literal(&tokens[0])
        && leading_tokens.iter().all(|token| is_literal(token) || *token == "*")
        && (is_literal(last_token) || matches!(*last_token, "*" | ">")))
    {
        return subject.reject_scalar(
            "expected a NATS subject that does not start with a wildcard, such as files.arrived.*",
        );
    }
    if tokens[0] == "stagger" || tokens[0].starts_with(['$', '_']) {
        return subject.reject_scalar(
            "the subject is reserved by Stagger or NATS; use another subject, or `after` to depend on a job",
        );
    }
    Ok(MessageTrigger {
        subject: subject.read_text()?.into(),
        signed: signed.map_or(Ok(true), |signed| signed.read_bool())?,
        shared: shared.map_or(Ok(false), |shared| shared.read_bool())?,
    })
}
