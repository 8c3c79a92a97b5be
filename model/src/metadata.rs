//! The descriptive settings of jobs and tasks.

use std::sync::LazyLock;

use minicbor::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobSpec, TaskSpec};

static EMPTY_METADATA: LazyLock<Metadata> = LazyLock::new(Metadata::default);

/// The purpose of a job or a task, and who is responsible for it.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema, Encode, Decode,
)]
pub struct Metadata {
    #[n(0)]
    pub description: Option<Box<str>>,
    #[n(1)]
    pub owner: Option<Box<str>>,
    #[n(2)]
    #[serde(default)]
    pub tags: Box<[Box<str>]>,
    /// An HTTP or HTTPS URL.
    #[n(3)]
    pub runbook_url: Option<Box<str>>,
}

impl Metadata {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Joins the tags with commas, which no tag contains. Returns `None` if there are no tags.
    pub fn format_tags(&self) -> Option<String> {
        (!self.tags.is_empty()).then(|| self.tags.join(","))
    }

    /// Iterates over the texts that a search reads.
    pub fn iter_texts(&self) -> impl Iterator<Item = &str> + Clone {
        let texts = self.owner.iter().chain(&self.tags).chain(&self.description);
        texts.chain(&self.runbook_url).map(|text| &**text)
    }
}

/// The task settings that most tasks omit. They share one allocation, so that such a task pays for only one pointer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct TaskAttributes {
    /// The task's own values, without those of its job.
    #[n(0)]
    pub metadata: Metadata,
    #[n(1)]
    pub group: Option<Box<str>>,
    /// Overrides the pipeline's `priority`.
    #[n(2)]
    pub priority: Option<i32>,
}

impl TaskSpec {
    pub fn get_metadata(&self) -> &Metadata {
        self.attributes.as_ref().map_or(&EMPTY_METADATA, |attributes| &attributes.metadata)
    }

    pub fn get_group(&self) -> Option<&str> {
        self.attributes.as_ref()?.group.as_deref()
    }

    pub fn get_priority(&self) -> Option<i32> {
        self.attributes.as_ref()?.priority
    }
}

impl JobSpec {
    pub fn get_metadata(&self) -> &Metadata {
        self.metadata.as_deref().unwrap_or(&EMPTY_METADATA)
    }

    /// Returns the owner of `task` if it has one, and otherwise the job's owner.
    pub fn find_owner(&self, task: Option<&str>) -> Option<&str> {
        self.iter_inherited_metadata(task).find_map(|metadata| metadata.owner.as_deref())
    }

    /// Returns the runbook of `task` if it has one, and otherwise the job's runbook.
    pub fn find_runbook_url(&self, task: Option<&str>) -> Option<&str> {
        self.iter_inherited_metadata(task).find_map(|metadata| metadata.runbook_url.as_deref())
    }

    fn iter_inherited_metadata(&self, task: Option<&str>) -> impl Iterator<Item = &Metadata> {
        let task = (self.pipeline.as_ref().zip(task))
            .and_then(|(pipeline, name)| Some(&pipeline.tasks[pipeline.find_task_index(name)?]));
        task.map(TaskSpec::get_metadata).into_iter().chain([self.get_metadata()])
    }

    /// Iterates over the metadata of the job and of each of its tasks.
    pub fn iter_all_metadata(&self) -> impl Iterator<Item = &Metadata> + Clone {
        let tasks = self.pipeline.iter().flat_map(|pipeline| &pipeline.tasks);
        let attributes = tasks.filter_map(|task| task.attributes.as_deref());
        self.metadata.as_deref().into_iter().chain(attributes.map(|each| &each.metadata))
    }
}
