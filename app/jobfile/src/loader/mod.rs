//! Loads job files into job and pool definitions, or returns all of their diagnostics.

mod branching;
mod cycles;
mod defaults;
mod definitions;
mod discovery;
mod document;
mod graph;
mod inputs;
mod lifecycle;
mod links;
mod memory;
mod warnings;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use stagger_model::definition_memory::estimate_pipeline_bytes;
use stagger_model::{
    JobName, JobSpec, OverlapPolicy, PoolName, Team, build_variable_name, format, format_duration,
};
use stagger_timetable::SchedulePlanner;

use crate::calendars::CalendarRegistry;
use crate::declaration::ParseContext;
use crate::diagnostics::{Diagnostic, DiagnosticSet, MAX_PROBLEMS};
use crate::keys::drafts::JobDraft;
use crate::keys::job;
use crate::keys::pool::{self, PoolDefinition};
use crate::source::{SourceFile, is_ics};
use crate::yaml::{MapEntry, YamlNode};
pub use definitions::JobFileDefinitions;
use definitions::ReferencePositions;
pub use discovery::{find_files, read_sources_with_calendars};
use document::{get_section, is_blank, parse_source};
pub use links::ExistingDefinitions;

/// The maximum total encoded size of all jobs, after each file's `defaults` are applied.
const MAX_JOBS_BYTES: usize = 640 * 1024 * 1024;
/// Bounds the log entry size, because a job is never split across Raft log entries.
const MAX_JOB_BYTES: usize = 3 * 1024 * 1024;

/// Parses and validates `sources`. If `team` is set, a job of any other team is an error.
pub fn load_definitions(
    sources: &[SourceFile],
    team: Option<&Team>,
) -> Result<JobFileDefinitions, DiagnosticSet> {
    let mut loader = JobFileLoader { team, ..JobFileLoader::default() };
    let (mut files, mut tree_bytes) = (Vec::new(), 0);
    for source in sources.iter().filter(|source| !is_ics(&source.path)) {
        let mut diagnostics = Vec::new();
        files.push((source, parse_source(source, &mut tree_bytes, &mut diagnostics)));
        loader.report_diagnostics(source, diagnostics);
    }
    // Load calendars first, because a file may reference the calendars of any other file.
    for (source, documents) in &files {
        let diagnostics = documents
            .iter()
            .flat_map(|document| get_section(document, "calendars"))
            .filter_map(|entry| loader.calendars.define_calendar(entry, source, sources).err())
            .take(MAX_PROBLEMS)
            .collect();
        loader.report_diagnostics(source, diagnostics);
    }
    let documents = files.iter().flat_map(|(_, documents)| documents);
    loader.memory_limit = memory::compute_memory_limit(
        documents.map(|document| get_section(document, "jobs").len()).sum(),
    );
    files.iter().for_each(|(source, documents)| loader.load_file(source, documents));
    loader.definitions.is_blank = files.iter().flat_map(|(_, documents)| documents).all(is_blank);
    loader.definitions.calendars = loader.calendars.into_calendars();

    // Check references last, because an invalid job may be missing a task that another job correctly references.
    let definitions = loader.problems.into_result(loader.definitions)?;
    definitions.validate_references(None, std::iter::empty()).map(|()| definitions)
}

fn find_config_conflict(spec: &JobSpec) -> Option<String> {
    let pipeline = spec.pipeline.as_ref()?;

    if spec.overlap == OverlapPolicy::Replace && pipeline.depends_on_previous_run() {
        return Some(
            "`overlap: replace` cancels the run that `after: previous` waits for: remove one of the two keys"
                .into(),
        );
    }
    if spec.overlap == OverlapPolicy::Replace && pipeline.depends_on_previous_task() {
        return Some(
            "`overlap: replace` cancels the run that `after: previous_task` waits for: remove one of the two keys"
                .into(),
        );
    }
    if let Some(param) = pipeline.find_required_param()
        && !spec.timing.schedules.is_empty()
    {
        return Some(format!(
            "parameter `{}` has no `default`, so a scheduled launch would have no value for it: add `default`, or remove `schedule`",
            param.name
        ));
    }
    let mut variables = HashMap::default();
    pipeline.params.keys().find_map(|name| {
        let conflicting_name = variables.insert(build_variable_name(&[name]), name)?;
        Some(format!("params `{conflicting_name}` and `{name}` map to the same environment variable: rename one parameter"))
    })
}

#[derive(Default)]
struct JobFileLoader<'a> {
    team: Option<&'a Team>,
    definitions: JobFileDefinitions,
    calendars: CalendarRegistry,
    job_locations: HashMap<JobName, (&'a str, u32)>,
    pool_indexes: HashMap<PoolName, usize>,
    planner: SchedulePlanner,
    /// The distinct pipelines of the jobs that have metadata, in which otherwise equal jobs often differ.
    shared_pipelines: HashSet<Arc<stagger_model::Pipeline>>,
    total_bytes: usize,
    /// The estimated memory of `definitions`. Loading stops once it exceeds `memory_limit`.
    memory_bytes: usize,
    memory_limit: usize,
    problems: DiagnosticSet,
}

impl<'a> JobFileLoader<'a> {
    fn report_diagnostics(&mut self, source: &SourceFile, diagnostics: Vec<Diagnostic>) {
        diagnostics
            .into_iter()
            .for_each(|diagnostic| self.problems.add_diagnostic(&source.path, diagnostic));
    }

    /// Adds the `memory_bytes` of the job or pool `entry` to the total.
    fn reserve_memory(&mut self, entry: &MapEntry, memory_bytes: usize) -> Result<(), Diagnostic> {
        self.memory_bytes += memory_bytes;
        (self.memory_bytes <= self.memory_limit).ok_or_else(|| {
            entry.position.to_diagnostic(format!(
                "the definitions up to `{}` need {} bytes of memory including aliases and `defaults`, which exceeds the limit of {} bytes: apply the jobs in batches",
                entry.key, self.memory_bytes, self.memory_limit
            ))
        })
    }

    fn should_stop_loading(&self) -> bool {
        self.problems.is_full()
            || self.total_bytes > MAX_JOBS_BYTES
            || self.memory_bytes > self.memory_limit
    }

    fn load_file(&mut self, source: &'a SourceFile, documents: &[YamlNode<'a>]) {
        let mut diagnostics = Vec::new();
        let get_first_job_team = |document| {
            get_section(document, "jobs").first()?.key.parse().ok().map(|job| Team::from_job(&job))
        };
        let file_team = documents.iter().find_map(get_first_job_team);
        let mut file_defaults = JobDraft::default();
        if let Some(document) = defaults::find_file_defaults(documents, &mut diagnostics) {
            self.parse_defaults(&mut file_defaults, document, &mut diagnostics);
        }
        let file_warnings = &mut self.definitions.file_warnings;
        file_warnings.extend(defaults::describe_partial_defaults(&source.path, documents));
        file_warnings.extend(warnings::find_misused_extension_keys(source, documents));
        for document in documents {
            let inferred_team = self
                .team
                .cloned()
                .or_else(|| get_first_job_team(document))
                .or_else(|| file_team.clone())
                .unwrap_or_default();
            for entry in get_section(document, "pools") {
                if self.should_stop_loading() || diagnostics.len() >= MAX_PROBLEMS {
                    break;
                }
                let context =
                    &mut ParseContext { calendars: &self.calendars, diagnostics: &mut diagnostics };
                let pool = pool::read_pool(entry, &inferred_team, context);
                diagnostics.extend(pool.and_then(|pool| self.register_pool(entry, pool)).err());
            }
            let mut job_defaults = file_defaults.clone();
            if defaults::has_jobs(document) {
                self.parse_defaults(&mut job_defaults, document, &mut diagnostics);
            }
            self.report_diagnostics(source, std::mem::take(&mut diagnostics));
            self.load_jobs(source, get_section(document, "jobs"), &job_defaults);
        }
    }

    fn parse_defaults(
        &self,
        defaults: &mut JobDraft<'a>,
        document: &YamlNode<'a>,
        diagnostics: &mut Vec<Diagnostic>,
    ) {
        let entries = get_section(document, "defaults");
        if let Err(diagnostic) = memory::validate_expanded_size(entries) {
            return diagnostics.push(diagnostic);
        }
        let context = &mut ParseContext { calendars: &self.calendars, diagnostics };
        job::parse_job_entries(defaults, entries, context);
        defaults.task = defaults.task.to_inherited();
    }

    fn load_jobs(
        &mut self,
        source: &'a SourceFile,
        jobs: &[MapEntry<'a>],
        defaults: &JobDraft<'a>,
    ) {
        let file = Arc::from(source.path.as_str());
        for job in jobs {
            if self.should_stop_loading() {
                break;
            }
            let mut diagnostics = Vec::new();
            let name = self
                .register_job_name(source, job)
                .map_err(|diagnostic| diagnostics.push(diagnostic));
            if let Some((spec, spec_bytes, link_positions)) =
                self.load_job(job, defaults, &mut diagnostics)
                && let Ok(name) = name
            {
                self.check_deadline(job, &name, &spec, &mut diagnostics);
                if link_positions.iter().flatten().any(Option::is_some) {
                    self.definitions
                        .link_positions
                        .insert(name.clone(), (Arc::clone(&file), link_positions));
                }
                // Generated files often repeat one definition, so consecutive equal specs share one allocation.
                let previous_spec = self
                    .definitions
                    .jobs
                    .last()
                    .map(|(_, previous_spec)| previous_spec)
                    .filter(|&previous_spec| **previous_spec == spec)
                    .cloned();
                if previous_spec.is_none() {
                    diagnostics.extend(self.reserve_memory(job, spec_bytes).err());
                }
                self.definitions.jobs.push((name, previous_spec.unwrap_or_else(|| Arc::new(spec))));
            }
            self.report_diagnostics(source, diagnostics);
        }
    }

    /// Several files may define the same pool if the settings are equal.
    fn register_pool(&mut self, entry: &MapEntry, pool: PoolDefinition) -> Result<(), Diagnostic> {
        self.reserve_memory(entry, memory::estimate_pool_bytes(&pool.spec))?;
        let pools = &mut self.definitions.pools;
        match pools.get(*self.pool_indexes.entry(pool.name.clone()).or_insert(pools.len())) {
            None => pools.push(pool),
            Some(existing_pool)
                if existing_pool.spec == pool.to_spec_with_owner(&existing_pool.spec.team) => {}
            Some(_) => {
                return Err(entry.position.to_diagnostic(format!(
                    "pool `{}` is already defined with different settings: remove one definition",
                    pool.name
                )));
            }
        }
        Ok(())
    }

    /// Returns the spec, its estimated memory, and the reference positions of each task.
    fn load_job(
        &mut self,
        job: &MapEntry<'a>,
        defaults: &JobDraft<'a>,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Option<(JobSpec, usize, Vec<ReferencePositions>)> {
        let entries = job
            .node
            .read_entries(&job.key)
            .and_then(|entries| memory::validate_expanded_size(entries).map(|()| entries))
            .map_err(|diagnostic| diagnostics.push(diagnostic))
            .ok()?;
        let mut draft = defaults.clone();
        let context = &mut ParseContext { calendars: &self.calendars, diagnostics };
        job::parse_job_entries(&mut draft, entries, context);
        for (expression, position) in
            draft.spec.timing.schedules.iter().zip(&draft.schedule_positions)
        {
            if let Err(reason) = self.planner.validate_expression(&job.key, expression) {
                diagnostics.push(position.to_diagnostic(format!(
                    "invalid schedule `{}`: {reason}",
                    expression.chars().take(60).collect::<String>()
                )));
            }
        }
        diagnostics.extend(job::find_ineffective_key(&draft, entries));
        let context = &mut ParseContext { calendars: &self.calendars, diagnostics };
        let mut task_bytes = 0;
        let (tasks, link_positions) =
            graph::build_tasks(job, &draft, &mut task_bytes, context).unzip();
        // Discarded tasks count too, which bounds the time spent on many invalid jobs.
        let discarded_bytes = if tasks.is_none() { task_bytes } else { 0 };
        let mut spec = draft.build_spec(tasks, diagnostics);
        diagnostics
            .extend(find_config_conflict(&spec).map(|reason| job.position.to_diagnostic(reason)));
        let conflict =
            spec.pipeline.as_deref().and_then(crate::keys::same_worker::find_same_worker_conflict);
        diagnostics.extend(conflict.map(|reason| job.position.to_diagnostic(reason)));

        let job_bytes = format::get_encoded_size(&spec);
        self.total_bytes += job_bytes;
        if job_bytes > MAX_JOB_BYTES {
            diagnostics.push(job.position.to_diagnostic(format!(
                "job `{}` is {job_bytes} bytes including `defaults`, which exceeds the limit of {MAX_JOB_BYTES} bytes: split the job",
                job.key
            )));
        } else if self.total_bytes > MAX_JOBS_BYTES {
            diagnostics.push(job.position.to_diagnostic(format!(
                "the jobs up to job `{}` total {} bytes including `defaults`, which exceeds the limit of {MAX_JOBS_BYTES} bytes: apply the jobs in batches",
                job.key, self.total_bytes
            )));
        }
        self.memory_bytes += discarded_bytes;
        let mut spec_bytes = memory::estimate_job_bytes(&spec, job_bytes);
        if let Some(pipeline) = spec.pipeline.as_mut().filter(|_| spec.metadata.is_some()) {
            match self.shared_pipelines.get(pipeline) {
                Some(original) => {
                    *pipeline = original.clone();
                    spec_bytes -= estimate_pipeline_bytes(pipeline);
                }
                None => drop(self.shared_pipelines.insert(pipeline.clone())),
            }
        }
        Some((spec, spec_bytes, link_positions.unwrap_or_default()))
    }

    fn check_deadline(
        &mut self,
        job: &MapEntry,
        name: &JobName,
        spec: &JobSpec,
        diagnostics: &mut Vec<Diagnostic>,
    ) {
        if let Some(deadline) = spec.deadline
            && let Ok(plan) = self.planner.build_plan(name, &spec.timing)
            && plan.get_offset() >= deadline
        {
            let [offset, deadline] = [plan.get_offset(), deadline].map(format_duration);
            diagnostics.push(job.position.to_diagnostic(format!("`spread` delays the launch by {offset}, so the job always misses its `deadline` of {deadline}: reduce `spread`")));
        }
    }

    fn register_job_name(
        &mut self,
        source: &'a SourceFile,
        job: &MapEntry,
    ) -> Result<JobName, Diagnostic> {
        let name: JobName = job
            .key
            .parse()
            .map_err(|reason| job.position.to_diagnostic(format!("invalid job name: {reason}")))?;
        if let Some(team) = self.team.filter(|_| !name.is_in_team(self.team)) {
            return Err(job.position.to_diagnostic(format!(
                "`{name}` is not a job of team {team}: start its name with `{team}.`"
            )));
        }
        match self.job_locations.insert(name.clone(), (&source.path, job.position.line)) {
            None => Ok(name),
            Some((file, line)) => Err(job.position.to_diagnostic(format!(
                "`{name}` is a duplicate of the job at {file}:{line}: remove or rename one job"
            ))),
        }
    }
}
