//! Partially built jobs and tasks. Inherited keys are parsed into a draft first, so that later keys override them.

use std::sync::Arc;

use stagger_model::{JobSpec, Pipeline, ProcessSpec, ScheduleCalendar, TaskCommand, TaskSpec};
use stagger_timetable::{DayBoundary, parse_time, resolve_time_zone};

use super::branching::ConditionDrafts;
use crate::declaration::DeclaredSpec;
use crate::diagnostics::{Diagnostic, SourcePosition};
use crate::yaml::MapEntry;

#[derive(Clone, Default)]
pub(crate) struct JobDraft<'a> {
    pub spec: JobSpec,
    pub schedule_positions: Vec<SourcePosition>,
    pub calendar: ScheduleCalendar,
    /// `start` and `end` are parsed last, because they depend on `timezone`.
    pub start: Option<MapEntry<'a>>,
    pub end: Option<MapEntry<'a>>,
    /// The settings of the pipeline, without its tasks.
    pub pipeline: Pipeline,
    /// Parsed last, because each task inherits `task`.
    pub tasks: Option<MapEntry<'a>>,
    /// The job-level task keys.
    pub task: TaskDraft,
}

impl DeclaredSpec for JobSpec {
    type Draft<'a> = JobDraft<'a>;
}

impl DeclaredSpec for Pipeline {
    type Draft<'a> = JobDraft<'a>;
}

impl JobDraft<'_> {
    pub fn build_spec(
        self,
        tasks: Option<Vec<TaskSpec>>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> JobSpec {
        let Self { mut spec, mut calendar, start, end, pipeline, .. } = self;
        let zone = resolve_time_zone(spec.timing.get_timezone())
            .expect("the `timezone` key validated the name");
        let mut parse_bound = |entry: &MapEntry, boundary| {
            let time = entry.read_text().and_then(|text| {
                parse_time(text, &zone, boundary).or_else(|reason| entry.reject_value(reason))
            });
            time.map_err(|diagnostic| diagnostics.push(diagnostic)).ok()
        };
        calendar.start = start.and_then(|entry| parse_bound(&entry, DayBoundary::Start));
        calendar.end = end.as_ref().and_then(|entry| parse_bound(entry, DayBoundary::End));
        if let (Some(start_time), Some(end_time), Some(entry)) = (calendar.start, calendar.end, end)
            && end_time < start_time
        {
            diagnostics.push(entry.node.position.to_diagnostic(
                format!("`end` ({end_time}) is before `start` ({start_time}), so the job never launches: correct `start` or `end`"),
            ));
        }
        calendar.shift = calendar.shift.filter(|_| !calendar.except.is_empty());
        spec.timing.calendar =
            (calendar != ScheduleCalendar::default()).then(|| Arc::new(calendar));
        spec.pipeline =
            tasks.map(|tasks| Arc::new(Pipeline { tasks: Pipeline::new(tasks).tasks, ..pipeline }));
        spec
    }
}

/// The parser of a key that depends on other keys: stores `entry` in `deferred_entry`, to be parsed last.
pub(super) fn defer_entry<'a>(
    deferred_entry: &mut Option<MapEntry<'a>>,
    entry: &MapEntry<'a>,
) -> Result<(), Diagnostic> {
    *deferred_entry = Some(entry.clone());
    Ok(())
}

#[derive(Clone)]
pub(crate) struct TaskDraft {
    pub spec: TaskSpec,
    pub has_run: bool,
    pub is_join: bool,
    pub conditions: ConditionDrafts,
    pub entrypoint: EntrypointOrigin,
    /// Dependencies by name. They are resolved to indexes after the tasks are sorted.
    pub needs: Vec<(String, SourcePosition)>,
    /// The names in `inputs`, or `None` for `inputs: none`.
    pub inputs: Option<Vec<(String, SourcePosition)>>,
    /// For `for_each: TASK.KEY`: the task name, the output key and the source position.
    pub for_each_source: Option<(String, Box<str>, SourcePosition)>,
    /// The name in `setup`, which is resolved like those in `needs`.
    pub setup: Option<(String, SourcePosition)>,
    pub pool_position: Option<SourcePosition>,
    pub after_position: Option<SourcePosition>,
}

/// Where the executor's settings got a command of their own, such as the entrypoint of a container image.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(crate) enum EntrypointOrigin {
    None,
    Inherited,
    Explicit,
}

impl DeclaredSpec for TaskSpec {
    type Draft<'a> = TaskDraft;
}

impl Default for TaskDraft {
    fn default() -> Self {
        Self {
            spec: TaskSpec::from_main_process(ProcessSpec::new(TaskCommand::Argv(Box::default()))),
            has_run: false,
            is_join: false,
            conditions: ConditionDrafts::new(),
            entrypoint: EntrypointOrigin::None,
            needs: Vec::new(),
            inputs: Some(Vec::new()),
            for_each_source: None,
            setup: None,
            pool_position: None,
            after_position: None,
        }
    }
}

impl TaskDraft {
    pub fn to_inherited(&self) -> Self {
        Self { entrypoint: self.entrypoint.min(EntrypointOrigin::Inherited), ..self.clone() }
    }

    /// An inherited entrypoint does not count, so that an image in `defaults` does not add a task to every job.
    pub fn has_command(&self) -> bool {
        self.has_run || self.entrypoint == EntrypointOrigin::Explicit
    }

    /// Copies the process settings if they are shared with the draft that this draft inherits from.
    pub fn get_process_mut(&mut self) -> &mut ProcessSpec {
        Arc::make_mut(&mut self.spec.process)
    }
}
