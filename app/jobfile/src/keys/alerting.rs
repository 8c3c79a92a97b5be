//! The keys `deadline` and `notify` of a task. On a job, the job's keys of those names apply instead.

use stagger_model::{TaskSpec, format_duration};

use super::notify::{NOTIFY_VALUE_TYPE, read_notify_rules, write_notify_rules};
use crate::declaration::DefaultValue::Unset;
use crate::declaration::{KeyDeclaration, ValueType};

pub(super) const ALERTING_KEYS: &[KeyDeclaration<TaskSpec>] = &[
    KeyDeclaration {
        name: "deadline",
        value_type: ValueType::Duration,
        default: Unset,
        example: "2h",
        meaning: "Raises an [alert](alerts.md#alerts-of-a-task) if the task has neither succeeded \
            nor been skipped this long after the run's scheduled time.",
        parse: |task, entry, _| {
            let deadline = Some(entry.read_duration()?);
            task.spec.update_alerting(|alerting| alerting.deadline = deadline);
            Ok(())
        },
        diff: |task, field| field.write_optional_value(task.get_deadline().map(format_duration)),
    },
    KeyDeclaration {
        name: "notify",
        value_type: NOTIFY_VALUE_TYPE,
        default: Unset,
        example: "{ url: https://example.com/hook, format: json }",
        meaning: "The destinations that receive the [task's alerts](alerts.md#alerts-of-a-task), \
            in addition to those of the job.",
        parse: |task, entry, _| {
            let rules = read_notify_rules(entry)?;
            task.spec.update_alerting(|alerting| alerting.notify = rules);
            Ok(())
        },
        diff: |task, field| write_notify_rules(task.get_notify_rules(), field),
    },
];
