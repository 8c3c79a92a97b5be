//! Converts the settings that determine whether a CronJob starts a late time.
//!
//! The CronJob controller remembers only the latest time that it has not started. It starts that time as soon as
//! `concurrencyPolicy` allows, unless `startingDeadlineSeconds` has expired.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Serialize;
use stagger_model::text::quote_value;
use stagger_model::{CatchupPolicy, JobSpec, OverlapPolicy, format_duration};

#[derive(Serialize)]
pub(super) struct CatchupSettings {
    catchup: CatchupPolicy,
    #[serde(skip_serializing_if = "Option::is_none")]
    grace: Option<String>,
}

#[derive(Serialize)]
pub(super) struct OverlapSettings {
    overlap: OverlapPolicy,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_backlog: Option<u32>,
}

/// `interval_range` is the minimum and maximum interval between scheduled times.
pub(super) fn convert_starting_deadline(
    deadline: Option<Duration>,
    interval_range: &RangeInclusive<Duration>,
    notes: &mut Vec<String>,
) -> CatchupSettings {
    if let Some(grace) = deadline.filter(|deadline| deadline < interval_range.start()) {
        return CatchupSettings {
            catchup: CatchupPolicy::None,
            grace: Some(format_duration(grace)),
        };
    }
    if deadline.is_some_and(|deadline| deadline < *interval_range.end()) {
        notes.push("after an outage, the latest missed time is launched even if startingDeadlineSeconds has expired".into());
    }
    CatchupSettings { catchup: CatchupPolicy::Latest, grace: None }
}

/// `expiring_deadline` is `startingDeadlineSeconds`, if it can expire before the next scheduled time.
pub(super) fn convert_concurrency_policy(
    policy: Option<&str>,
    expiring_deadline: Option<Duration>,
    notes: &mut Vec<String>,
) -> Result<OverlapSettings, String> {
    // Stagger counts a launch within the default `grace` as punctual, so a shorter deadline allows no late start.
    let allows_late_start =
        expiring_deadline.is_none_or(|deadline| deadline >= JobSpec::default().grace);
    let (overlap, max_backlog) = match policy {
        None | Some("Allow") => (OverlapPolicy::Allow, None),
        Some("Replace") => (OverlapPolicy::Replace, None),
        Some("Forbid") if !allows_late_start => (OverlapPolicy::Skip, None),
        Some("Forbid") => {
            notes.extend(expiring_deadline.map(|_| {
                "a time that waits for the previous run starts even if startingDeadlineSeconds has expired: set `overlap: skip` if it must never start late".into()
            }));
            (OverlapPolicy::Queue, Some(1))
        }
        Some(policy) => {
            return Err(format!(
                "unknown concurrencyPolicy {}: expected Allow, Forbid or Replace",
                quote_value(policy)
            ));
        }
    };
    Ok(OverlapSettings { overlap, max_backlog })
}
