//! Warnings for job definitions that are valid but probably unintended.

mod extension_keys;
mod scripts;
mod templates;
mod unexpanded_variables;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use stagger_model::{JobName, JobSpec, Timestamp};
use stagger_timetable::SchedulePlanner;

use super::definitions::JobFileDefinitions;
use super::links::ExistingDefinitions;
pub(super) use extension_keys::find_misused_extension_keys;
use scripts::{find_script_defects, find_undeclared_params};
use templates::find_airflow_templates;
use unexpanded_variables::find_unexpanded_variables;
pub(super) use variables::is_declared_variable;

const MAX_WARNINGS: usize = 20;
const DAY_LENGTH_MIN: Duration = Duration::from_secs(23 * 3600);

impl JobFileDefinitions {
    pub fn collect_warnings(
        &self,
        existing: Option<&dyn ExistingDefinitions>,
        now: Timestamp,
    ) -> Vec<String> {
        let file_warnings = self.file_warnings.iter().cloned();
        file_warnings
            .chain(self.find_expired_calendars(now))
            .chain(self.find_mismatched_dates(existing, now))
            .chain(self.list_task_warnings())
            .take(MAX_WARNINGS)
            .collect()
    }

    /// Reports each warning only for the first task that has it, because many tasks can inherit one key.
    fn list_task_warnings(&self) -> impl Iterator<Item = String> {
        let pipelines =
            self.jobs.iter().filter_map(|(job, spec)| Some((job, spec.pipeline.as_ref()?)));
        let warnings = pipelines.flat_map(|(job, pipeline)| {
            pipeline.tasks.iter().flat_map(move |task| {
                let warnings = find_unexpanded_variables(pipeline, task)
                    .into_iter()
                    .chain(find_script_defects(&task.process))
                    .chain(find_undeclared_params(pipeline, task))
                    .chain(find_airflow_templates(&task.process))
                    .chain(super::lifecycle::find_unordered_resource_user(pipeline, task))
                    .chain(super::inputs::find_item_key_reference(&pipeline.tasks, task))
                    .chain(super::branching::find_redundant_join(task));
                warnings.map(move |warning| (job, &task.name, warning))
            })
        });
        let mut seen_warnings = BTreeSet::new();
        warnings
            .filter(move |(.., warning)| seen_warnings.insert(warning.clone()))
            .map(|(job, task, warning)| format!("{job}/{task}: {warning}"))
    }

    fn find_expired_calendars(&self, now: Timestamp) -> impl Iterator<Item = String> {
        let today = jiff::tz::Offset::UTC.to_datetime(now.to_jiff()).date();
        let last_excluded_dates = self.jobs.iter().filter_map(|(job, spec)| {
            let calendar =
                spec.timing.calendar.as_ref().filter(|calendar| calendar.end.is_none())?;
            Some((*calendar.except.last().filter(|&&last_date| last_date < today)?, job))
        });
        last_excluded_dates.rev().collect::<BTreeMap<_, _>>().into_iter().map(|(last_date, job)| {
            format!("the last `except` date of {job} is {last_date}, which is in the past, so no future date is excluded: add future dates to `except`, or remove the key")
        })
    }

    /// `after` matches runs by scheduled time, so a daily job scheduled before its upstream job depends on the upstream
    /// run of the previous day.
    fn find_mismatched_dates(
        &self,
        existing: Option<&dyn ExistingDefinitions>,
        now: Timestamp,
    ) -> impl Iterator<Item = String> {
        let mut planner = SchedulePlanner::default();
        let specs = std::cell::LazyCell::new(|| -> HashMap<&JobName, &JobSpec> {
            self.jobs.iter().map(|(job, spec)| (job, &**spec)).collect()
        });
        let dependencies = self.jobs.iter().flat_map(|(job, spec)| {
            let upstream = spec.pipeline.iter().flat_map(|pipeline| pipeline.iter_upstreams());
            upstream
                .filter(|upstream| !upstream.latest)
                .map(move |upstream| (job, spec, &upstream.job))
        });
        dependencies.filter_map(move |(job, spec, upstream)| {
            let downstream_plan = planner.build_plan(job, &spec.timing).ok()?;
            let interval_end = downstream_plan.find_next_occurrence(now)?.scheduled_at;
            let interval = Some(downstream_plan.compute_interval(None, interval_end)).filter(|interval| interval_end.get_duration_since(interval.start) >= DAY_LENGTH_MIN)?;
            let upstream_spec = specs.get(upstream).copied().or_else(|| existing?.get_job(upstream))?;
            let upstream_plan = planner.build_plan(upstream, &upstream_spec.timing).ok()?;
            let first_upstream_time = upstream_plan.find_next_occurrence(interval.start)?.scheduled_at;
            let (date, upstream_date) = (interval.get_start_date(), upstream_plan.compute_interval(None, first_upstream_time).get_start_date());
            (upstream_plan.find_latest_scheduled_time(interval_end) == Some(first_upstream_time) && date != upstream_date).then(|| {
                format!("the run of {job} for {date} depends on the run of {upstream} for {upstream_date}: to match the dates, use the same schedule for both jobs")
            })
        })
    }
}
