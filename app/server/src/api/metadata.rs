//! Selects jobs by their metadata, and adds the metadata of a job's current definition to the rows of its runs.

use std::collections::HashMap;
use std::sync::Arc;

use stagger_api::{ListJobsParams, RunResponse, TaskResponse};
use stagger_cluster::ClusterNode;
use stagger_model::{JobName, JobSpec, RunRow, SearchLimitError, SearchTerms, TaskRow};
use stagger_timetable::Timetable;

/// The `search`, `owner` and `tags` of a list of jobs.
pub(super) struct JobFilter {
    search: SearchTerms,
    owner: Option<String>,
    tags: Vec<String>,
}

impl JobFilter {
    pub fn from_params(params: &ListJobsParams) -> Result<Self, SearchLimitError> {
        let parse_value =
            |text: &str| Some(text.trim().to_lowercase()).filter(|text| !text.is_empty());
        let tags = params.tags.iter().flat_map(|tags| tags.split(',')).filter_map(parse_value);
        let mut tags = Vec::from_iter(tags);
        // A job then fails to match after at most as many tags as it has, however long the request is.
        tags.sort_unstable();
        tags.dedup();
        let owner = params.owner.as_deref().and_then(parse_value);
        Ok(Self { search: SearchTerms::parse_terms(&params.search)?, owner, tags })
    }

    /// Removes the jobs that do not match from `sorted_names`.
    pub fn retain_jobs(&self, sorted_names: &mut Vec<&JobName>, timetable: &Timetable) {
        if self.search.is_empty() && self.owner.is_none() && self.tags.is_empty() {
            return;
        }
        let jobs = timetable.iter_jobs_by_name(sorted_names).zip(&*sorted_names);
        *sorted_names = jobs
            .filter_map(|(job, &name)| self.matches_job(name, &job?.spec).then_some(name))
            .collect();
    }

    fn matches_job(&self, name: &JobName, spec: &JobSpec) -> bool {
        let texts = spec.metadata.iter().flat_map(|metadata| metadata.iter_texts());
        let owners = spec.iter_all_metadata().filter_map(|metadata| metadata.owner.as_ref());
        let tags = spec.iter_all_metadata().flat_map(|metadata| &metadata.tags);
        self.search.matches_texts([name.as_str()].into_iter().chain(texts))
            && self
                .owner
                .iter()
                .all(|owner| owners.clone().any(|text| equals_lowercase(text, owner)))
            && self.tags.iter().all(|tag| tags.clone().any(|text| equals_lowercase(text, tag)))
    }
}

fn equals_lowercase(text: &str, lowercase_text: &str) -> bool {
    text.eq_ignore_ascii_case(lowercase_text)
        || (!text.is_ascii() && text.to_lowercase() == lowercase_text)
}

/// The current definition of a run's job. It is empty if the job has been removed.
pub(super) struct CurrentDefinition(Arc<JobSpec>);

impl CurrentDefinition {
    pub fn from_job(node: &ClusterNode, job: &JobName) -> Self {
        Self(node.read_state(|state| {
            state.timetable.get_job(job).map_or_default(|job| job.spec.clone())
        }))
    }

    pub fn describe_run(&self, row: RunRow) -> RunResponse {
        RunResponse { metadata: self.0.metadata.clone(), ..row.into() }
    }

    pub fn describe_tasks(&self, rows: Vec<TaskRow>) -> Vec<TaskResponse> {
        let tasks = self.0.pipeline.iter().flat_map(|pipeline| &pipeline.tasks);
        let tasks = tasks.filter(|task| task.attributes.is_some());
        let tasks_by_name = HashMap::<_, _>::from_iter(tasks.map(|task| (&task.name, task)));
        let describe_task = |row: TaskRow| match tasks_by_name.get(&row.task) {
            Some(task) => TaskResponse {
                group: task.get_group().map(Into::into),
                metadata: Some(task.get_metadata()).filter(|each| !each.is_empty()).cloned(),
                ..row.into()
            },
            None => row.into(),
        };
        rows.into_iter().map(describe_task).collect()
    }
}
