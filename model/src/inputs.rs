//! Builds a task's variables and `STAGGER_INPUTS_FILE` from the outputs of its ancestors.
//!
//! The engine builds small inputs, and sends them in the assignment. For large inputs, the worker requests the outputs from the
//! leader, and builds them with the same code.

mod references;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use minicbor::{Decode, Encode};

pub use self::references::{OUTPUT_VARIABLE_PREFIX, OutputReference};
use crate::blob::BlobId;
use crate::output::{ValueGroup, format_object};
use crate::work::RunId;
use crate::{
    InputReason, ItemMatching, TaskName, TaskOutput, TaskSpec, build_variable_name, format,
};

pub const INPUTS_FILE_VARIABLE: &str = "STAGGER_INPUTS_FILE";

/// Limits the variables of parameters and outputs. Linux rejects an environment variable larger than 128 KiB.
pub const MAX_VARIABLE_BYTES: usize = 120 * 1024;
/// Limits an inputs file that is part of an assignment, or of a pod's annotations, which also have a script and 256 KiB in total.
pub const MAX_INLINE_FILE_BYTES: usize = 120 * 1024;
/// Limits the outputs that one task reads, including blobs, because a worker or the leader holds them in memory.
pub const MAX_TOTAL_BYTES: u64 = 64 * 1024 * 1024;

/// The source of the contents of `STAGGER_INPUTS_FILE`. A task that has none reads an empty object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum InputsFile {
    #[n(0)]
    Json(#[n(0)] Box<str>),
    /// The worker must request the outputs, and build the file and the output variables, before it starts the attempt.
    #[n(1)]
    Deferred {
        /// Identifies the outputs among those of the run. It changes if a task is rerun.
        #[n(0)]
        revision: u64,
    },
    /// The file that the worker has built.
    #[n(2)]
    Path(#[n(0)] Box<str>),
}

/// One output that a task reads.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct UpstreamOutput {
    #[n(0)]
    pub task: TaskName,
    /// Whether `task` has `for_each`, in which case each of its keys has a list.
    #[n(1)]
    pub is_from_item: bool,
    /// The key that the reader's `for_each` names. Each item receives only its own value of that key.
    #[cbor(n(2), with = "format::foreign")]
    pub item_key: Option<Arc<str>>,
    #[n(3)]
    pub output: TaskOutput,
}

impl UpstreamOutput {
    fn is_input_key(&self, key: &str, matching: ItemMatching) -> bool {
        self.item_key.as_ref().is_none_or(|item_key| !matching.matches_key(key, item_key))
    }

    /// Returns the blob that must replace `output`, if that is a summary which omits an input.
    pub fn find_required_blob(&self) -> Option<BlobId> {
        self.output.find_required_blob(|key| self.is_input_key(key, ItemMatching::Normalized))
    }
}

/// A worker's request for the outputs of [`InputsFile::Deferred`], without the first `offset` of them.
#[derive(Clone, Debug, Encode, Decode)]
pub struct InputsRequest {
    #[n(0)]
    pub run: RunId,
    #[n(1)]
    pub task: u32,
    #[n(2)]
    pub revision: u64,
    #[n(3)]
    pub offset: usize,
}

/// The next outputs, or `None` if the revision has changed. An empty page marks the end.
pub type InputsPage = Option<Vec<UpstreamOutput>>;

#[derive(Debug, PartialEq)]
pub struct TaskInputs {
    pub variables: BTreeMap<String, String>,
    /// The contents of `STAGGER_INPUTS_FILE`, unless there are no inputs.
    pub json: Option<String>,
}

/// The values of one key of one task.
#[derive(Default)]
struct MergedInput {
    /// The values, each followed by a newline.
    lines: String,
    values: ValueGroup,
}

impl TaskInputs {
    /// `outputs` must have no required blob.
    pub fn from_outputs(
        outputs: &[UpstreamOutput],
        matching: ItemMatching,
    ) -> Result<Self, InputReason> {
        let mut inputs_by_task = BTreeMap::<_, BTreeMap<Cow<str>, MergedInput>>::new();
        for upstream in outputs {
            let members = upstream.output.iter_members();
            for (key, value) in members.filter(|(key, _)| upstream.is_input_key(key, matching)) {
                let input =
                    inputs_by_task.entry(&upstream.task).or_default().entry(key).or_default();
                value.iter_texts().for_each(|text| input.lines.extend([&*text, "\n"]));
                input.values.add_value(value);
                input.values.is_list |= upstream.is_from_item;
            }
        }

        let (mut variables, mut sources, mut objects) =
            (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (task, inputs) in inputs_by_task {
            let mut members = Vec::new();
            for (key, MergedInput { mut lines, values }) in inputs {
                let name = build_variable_name(&["OUTPUT", task.as_str(), &key]);
                if let Some((other_task, other_key)) =
                    sources.insert(name.clone(), (task, key.clone()))
                {
                    return Err(InputReason::KeyCollision {
                        task: task.clone(),
                        key: key.into(),
                        other_task: other_task.clone(),
                        other_key: other_key.into(),
                    });
                }
                lines.pop();
                lines.shrink_to_fit();
                variables.insert(name, lines);
                members.push((key, values.into_json()));
            }
            objects.push((task.as_str(), format_object(members)));
        }
        Ok(Self { variables, json: (!objects.is_empty()).then(|| format_object(objects)) })
    }
}

impl TaskSpec {
    /// Iterates over the indexes of the tasks whose outputs this task reads.
    pub fn iter_input_tasks(&self) -> impl Iterator<Item = u32> + Clone {
        let (needs, ancestors) = match self.inputs.as_deref() {
            Some([]) => Default::default(),
            ancestors => (&*self.needs, ancestors.unwrap_or_default()),
        };
        needs.iter().chain(ancestors).copied()
    }
}

#[cfg(test)]
mod tests;
