//! Validates references from jobs to other jobs and to pools, which may be defined in other files or by other teams.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use stagger_model::{
    JobName, JobSpec, Pipeline, PoolName, PoolSpec, RunDependency, TaskSpec, Team,
    UpstreamDependency,
};

use super::cycles;
use super::definitions::{JobFileDefinitions, ReferenceKind};
use crate::diagnostics::{DiagnosticSet, SourcePosition, suggestions};

/// The jobs and pools that remain in the cluster in addition to those defined in the files.
pub trait ExistingDefinitions {
    fn get_job(&self, name: &JobName) -> Option<&JobSpec>;
    fn get_pool(&self, name: &PoolName) -> Option<&PoolSpec>;
    fn list_pool_names(&self) -> Vec<&str>;
    /// Returns the only team whose jobs and tasks a diagnostic may name, or `None` if it may name all.
    fn get_visible_team(&self) -> Option<&Team>;
}

struct ReferenceValidator<'a> {
    definitions: &'a JobFileDefinitions,
    jobs: HashMap<&'a JobName, &'a JobSpec>,
    pools: HashMap<&'a PoolName, &'a PoolSpec>,
    /// `None` when checking offline. A reference that the files do not define is then assumed to be valid.
    existing: Option<&'a dyn ExistingDefinitions>,
}

impl JobFileDefinitions {
    /// Validates all `pool` and `after` references. `affected_jobs` are existing jobs whose references the files may invalidate.
    pub fn validate_references<'a>(
        &'a self,
        existing: Option<&'a dyn ExistingDefinitions>,
        affected_jobs: impl Iterator<Item = (&'a JobName, &'a JobSpec)>,
    ) -> Result<(), DiagnosticSet> {
        let file_jobs = self.jobs.iter().map(|(name, spec)| (name, &**spec));
        let is_linked = |task: &TaskSpec| task.pool.is_some() || !task.after.is_empty();
        let linked_pipelines = file_jobs
            .clone()
            .chain(affected_jobs)
            .filter_map(|(name, spec)| Some((name, &**spec.pipeline.as_ref()?)));
        let linked_pipelines: Vec<_> =
            linked_pipelines.filter(|(_, pipeline)| pipeline.tasks.iter().any(is_linked)).collect();
        if linked_pipelines.is_empty() {
            return Ok(());
        }
        let pools = self.pools.iter().map(|pool| (&pool.name, &pool.spec)).collect();
        let validator =
            ReferenceValidator { definitions: self, jobs: file_jobs.collect(), pools, existing };

        let mut problems = DiagnosticSet::default();
        for &(job, pipeline) in &linked_pipelines {
            for (task_index, task) in pipeline.tasks.iter().enumerate() {
                let pool_error = validator
                    .check_pool_reference(job, task)
                    .map(|reason| (ReferenceKind::Pool, reason));
                let upstream_errors = get_upstreams(task)
                    .filter_map(|upstream| validator.check_upstream_reference(upstream));
                for (link, reason) in pool_error
                    .into_iter()
                    .chain(upstream_errors.map(|reason| (ReferenceKind::After, reason)))
                {
                    validator.report_error(&mut problems, (job, task_index), link, reason);
                }
            }
        }
        let dependent_pipelines = linked_pipelines
            .iter()
            .filter(|(_, pipeline)| pipeline.iter_upstreams().next().is_some());
        let roots = dependent_pipelines
            .flat_map(|&(job, pipeline)| (0..pipeline.tasks.len()).map(move |task| (job, task)));
        if let Err(cycle) =
            cycles::sort_nodes_topologically(roots, |&node| validator.get_dependencies(node))
        {
            let format_node = |&(job, task): &(&JobName, usize)| match validator
                .get_pipeline(job)
                .map(|pipeline| &pipeline.tasks)
            {
                _ if !validator.is_job_visible(job) => format!("(team {})", job.get_team()),
                Some(tasks) if tasks.len() > 1 => format!("{job}/{}", tasks[task].name),
                _ => job.to_string(),
            };
            let mut nodes = cycle.clone();
            nodes.dedup_by(|(job, _), (previous_job, _)| {
                !validator.is_job_visible(job) && job.get_team() == previous_job.get_team()
            });
            let names: Vec<_> = nodes.iter().map(format_node).collect();
            let reported_node = cycle
                .iter()
                .find(|&&node| {
                    validator.find_reference_position(node, ReferenceKind::After).is_some()
                })
                .unwrap_or(&cycle[0]);
            validator.report_error(
                &mut problems,
                *reported_node,
                ReferenceKind::After,
                format!("`after` forms a cycle, {}: remove one dependency", names.join(" -> ")),
            );
        }
        problems.into_result(())
    }

    /// Returns the pools and jobs that the files reference but do not define.
    pub fn find_unresolved_references(&self) -> BTreeSet<String> {
        let jobs: HashSet<_> = self
            .jobs
            .iter()
            .map(|(name, _)| name)
            .filter(|_| !self.link_positions.is_empty())
            .collect();
        let tasks = self
            .jobs
            .iter()
            .flat_map(|(_, spec)| &spec.pipeline)
            .flat_map(|pipeline| &pipeline.tasks);
        let pools: HashSet<_> = self.pools.iter().map(|pool| &pool.name).collect();
        let find_unresolved = |task: &TaskSpec| {
            let pool = task
                .pool
                .iter()
                .filter(|pool| !pools.contains(pool))
                .map(|pool| format!("pool {pool}"));
            let upstream = get_upstreams(task).filter(|upstream| !jobs.contains(&upstream.job));
            pool.chain(upstream.map(|upstream| format!("job {}", upstream.job))).collect::<Vec<_>>()
        };
        tasks.flat_map(find_unresolved).collect()
    }
}

fn get_upstreams(task: &TaskSpec) -> impl Iterator<Item = &UpstreamDependency> {
    task.after.iter().filter_map(RunDependency::as_upstream)
}

impl<'a> ReferenceValidator<'a> {
    fn get_job(&self, name: &JobName) -> Option<&'a JobSpec> {
        self.jobs.get(name).copied().or_else(|| self.existing?.get_job(name))
    }

    fn get_pipeline(&self, job: &JobName) -> Option<&'a Pipeline> {
        self.get_job(job)?.pipeline.as_deref()
    }

    fn is_job_visible(&self, job: &JobName) -> bool {
        job.is_in_team(self.existing.and_then(ExistingDefinitions::get_visible_team))
    }

    fn check_pool_reference(&self, job: &JobName, task: &TaskSpec) -> Option<String> {
        let name = task.pool.as_ref()?;
        let Some(pool) = self.pools.get(name).copied().or_else(|| self.existing?.get_pool(name))
        else {
            let mut pool_names = self.existing?.list_pool_names();
            pool_names.extend(self.pools.keys().map(|pool| pool.as_str()));
            let suggestion = suggestions::suggest_similar_name(name.as_str(), &pool_names);
            let remedy = suggestion.as_deref().unwrap_or("define it under `pools`");
            return Some(format!("pool `{name}` does not exist: {remedy}"));
        };
        let (slots, max_slots) = (task.slots, pool.get_max_task_slots());
        (slots > max_slots).then(|| {
            let task_label = if self.is_job_visible(job) { format!("task `{}`", task.name) } else { "it".into() };
            format!("the task requires {slots} slots but pool `{name}` allows at most {max_slots}, so {task_label} can never start: reduce the task's `slots`, or increase the pool's limit")
        })
    }

    fn check_upstream_reference(
        &self,
        UpstreamDependency { job, task, .. }: &UpstreamDependency,
    ) -> Option<String> {
        let Some(spec) = self.get_job(job) else {
            return self.existing.map(|_| {
                format!("upstream job `{job}` does not exist: apply the upstream job before or with this job, or use `needs` to depend on a task")
            });
        };
        let Some(pipeline) = spec.pipeline.as_ref().filter(|_| !spec.timing.schedules.is_empty())
        else {
            return Some(format!(
                "upstream job `{job}` must have a schedule and a task to be referenced by `after`"
            ));
        };
        let task =
            task.as_ref().filter(|task| pipeline.find_task_index(task.as_str()).is_none())?;
        let names: Vec<_> = pipeline.tasks.iter().map(|task| task.name.as_str()).collect();
        // Do not suggest task names from a job outside the files, because the caller's team may not be authorized to read them.
        let remedy = match self.jobs.contains_key(job) {
            true => suggestions::suggest_remedy(task.as_str(), &names),
            false => "check the task name".into(),
        };
        Some(format!("`{job}` has no task `{task}`: {remedy}"))
    }

    fn get_dependencies(&self, (job, task): (&'a JobName, usize)) -> Vec<(&'a JobName, usize)> {
        let Some(task) = self.get_pipeline(job).map(|pipeline| &pipeline.tasks[task]) else {
            return Vec::new();
        };
        let upstream_nodes = get_upstreams(task).flat_map(|upstream| {
            let tasks = self
                .get_pipeline(&upstream.job)
                .into_iter()
                .flat_map(|pipeline| pipeline.tasks.iter().enumerate());
            let matching_tasks = tasks.filter(|(_, task)| {
                upstream.task.as_ref().map_or(task.dependents.is_empty(), |name| *name == task.name)
            });
            matching_tasks.map(|(task_index, _)| (&upstream.job, task_index))
        });
        task.needs.iter().map(|&need| (job, need as usize)).chain(upstream_nodes).collect()
    }

    fn find_reference_position(
        &self,
        (job, task): (&JobName, usize),
        link: ReferenceKind,
    ) -> Option<(&'a str, SourcePosition)> {
        let (file, positions) = self.definitions.link_positions.get(job)?;
        Some((file, positions[task][link as usize]?))
    }

    fn report_error(
        &self,
        problems: &mut DiagnosticSet,
        node: (&JobName, usize),
        link: ReferenceKind,
        reason: String,
    ) {
        match self.find_reference_position(node, link) {
            Some((file, position)) => problems.add_diagnostic(file, position.to_diagnostic(reason)),
            None => {
                let cause = reason.split_once(": ").map_or(&*reason, |(cause, _)| cause);
                let (job, team) = (node.0, node.0.get_team());
                let (location, message) = if self.is_job_visible(job) {
                    (
                        format!("job {job}"),
                        format!(
                            "this change would invalidate the existing job, because {cause}: team {team} must update job {job} first"
                        ),
                    )
                } else {
                    (
                        format!("team {team}"),
                        format!(
                            "this change would invalidate an existing job, because {cause}: team {team} must update its jobs first"
                        ),
                    )
                };
                problems.add_diagnostic(&location, SourcePosition::UNKNOWN.to_diagnostic(message))
            }
        }
    }
}
