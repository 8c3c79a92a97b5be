//! Converts Kubernetes CronJobs into a job file with equivalent behavior.

mod policy;
mod schedule;

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use indexmap::IndexMap;
use k8s_openapi::api::batch::v1::{CronJobSpec, JobSpec};
use k8s_openapi::api::core::v1::{Container, EnvVar, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use stagger_model::text::quote_value;
use stagger_model::{JobName, Team, format_duration};

use super::output::{ImportOutput, validate_job_file};
use crate::diagnostics::{Diagnostic, DiagnosticSet};
use crate::source::SourceFile;
use crate::yaml::{self, MapEntry, YamlNode};
use policy::{CatchupSettings, OverlapSettings};

/// The Kubernetes default for a Job without `backoffLimit`.
const DEFAULT_BACKOFF_LIMIT: i32 = 6;

/// The first line of a serialized [`ImportedJobFile`] that has jobs.
const JOBS_HEADER: &str = "jobs:\n";

/// Defaults that `kubectl` and the cluster would apply to the manifests.
pub struct CronJobImportOptions {
    pub namespace: String,
    /// The time zone of the CronJob controller.
    pub timezone: String,
    /// If `None`, the team of each CronJob is its namespace.
    pub team: Option<Team>,
}

#[derive(Default, Serialize)]
struct ImportedJobFile {
    jobs: IndexMap<JobName, ImportedJob>,
}

#[derive(Serialize)]
struct ImportedJob {
    /// `None` if the schedule never fires.
    #[serde(skip_serializing_if = "Option::is_none")]
    schedule: Option<String>,
    timezone: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    paused: bool,
    #[serde(flatten)]
    catchup: Option<CatchupSettings>,
    #[serde(flatten)]
    overlap: OverlapSettings,
    #[serde(flatten)]
    task: ImportedTask,
}

#[derive(Serialize)]
struct ImportedTask {
    retries: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff: Option<BackoffSettings>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    idempotent: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    for_each: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_parallel: Option<i32>,
    kubernetes: KubernetesSettings,
}

#[derive(Serialize)]
struct BackoffSettings {
    min: &'static str,
    max: &'static str,
}

#[derive(Serialize)]
struct KubernetesSettings {
    namespace: String,
    template: PodTemplateSpec,
}

pub fn import_cronjobs(
    source: &SourceFile,
    options: &CronJobImportOptions,
) -> Result<ImportOutput, DiagnosticSet> {
    let (mut diagnostics, mut warnings) = (Vec::new(), Vec::new());
    let documents =
        yaml::parse_documents_with_duplicate_keys(&source.text, &mut diagnostics, &mut warnings)
            .map_err(|diagnostic| diagnostics.push(diagnostic));
    let mut problems = DiagnosticSet::default();
    diagnostics
        .into_iter()
        .for_each(|diagnostic| problems.add_diagnostic(&source.path, diagnostic));
    let documents = problems.into_result(documents.unwrap_or_default())?;

    let mut importer = CronJobImporter {
        options,
        job_names: HashSet::new(),
        yaml: JOBS_HEADER.into(),
        notes: Vec::from_iter(
            warnings.into_iter().map(|warning| (warning.position.line as usize, warning.message)),
        ),
        interval_ranges: HashMap::new(),
    };
    documents.iter().for_each(|document| importer.import_object(document, None));
    importer.notes.sort_by_key(|&(line_number, _)| line_number);
    Ok(match importer.job_names.is_empty() {
        true => ImportOutput::from_job_file(&ImportedJobFile::default(), importer.notes),
        false => ImportOutput { yaml: importer.yaml, notes: importer.notes },
    })
}

struct CronJobImporter<'o> {
    options: &'o CronJobImportOptions,
    job_names: HashSet<JobName>,
    /// Each job is serialized at once, because a parsed pod template needs many times the memory of its text.
    yaml: String,
    notes: Vec<(usize, String)>,
    /// Caches the minimum and maximum launch interval for each schedule and time zone.
    interval_ranges: HashMap<(String, String), RangeInclusive<Duration>>,
}

fn find_field<'n, 'a>(node: &'n YamlNode<'a>, key: &str) -> Option<&'n MapEntry<'a>> {
    node.read_entries("").ok()?.iter().find(|entry| entry.key == key)
}

fn to_duration(seconds: i64) -> Duration {
    Duration::from_secs(seconds.max(1).unsigned_abs())
}

impl CronJobImporter<'_> {
    /// Imports one manifest. `default_kind` applies to the items of a `CronJobList`, which have no `kind` field.
    fn import_object(&mut self, node: &YamlNode, default_kind: Option<&str>) {
        let mut notes = Vec::new();
        let result = match find_field(node, "kind")
            .and_then(|kind| kind.read_text().ok())
            .or(default_kind)
        {
            None if matches!(node.value, yaml::YamlValue::Null) => Ok(()),
            None => Err(node
                .position
                .to_diagnostic("the manifest has no `kind`: expected `kind: CronJob`")),
            Some("CronJob") => self.import_cronjob(node, &mut notes),
            Some(kind) if let Some(item_kind) = kind.strip_suffix("List") => {
                let items =
                    find_field(node, "items").map_or(&[][..], |items| items.node.as_items());
                items.iter().for_each(|item| {
                    self.import_object(item, Some(item_kind).filter(|kind| !kind.is_empty()))
                });
                Ok(())
            }
            Some(kind) => Err(node
                .position
                .to_diagnostic(format!("`kind` is {}, expected CronJob", quote_value(kind)))),
        };
        match result {
            Ok(()) => {
                self.notes.extend(notes.into_iter().map(|note| (node.position.line as usize, note)))
            }
            Err(Diagnostic { position, message }) => {
                self.notes.push((position.line as usize, format!("not imported: {message}")))
            }
        }
    }

    fn import_cronjob(
        &mut self,
        node: &YamlNode,
        notes: &mut Vec<String>,
    ) -> Result<(), Diagnostic> {
        // Read only `metadata` and `spec`, so that `batch/v1beta1` manifests and any `status` are accepted.
        let require_field = |key| {
            find_field(node, key).ok_or_else(|| {
                node.position.to_diagnostic(format!(
                    "the CronJob manifest is missing the required key `{key}`"
                ))
            })
        };
        let metadata: ObjectMeta = require_field("metadata")?.deserialize_value()?;
        let spec: CronJobSpec = require_field("spec")?.deserialize_value()?;
        let create_diagnostic = |reason: String| node.position.to_diagnostic(reason);

        let namespace = metadata.namespace.unwrap_or_else(|| self.options.namespace.clone());
        let team = self.options.team.as_ref().map_or(namespace.clone(), Team::to_string);
        let name = format!(
            "{team}.{}",
            metadata.name.ok_or_else(|| create_diagnostic(
                "the CronJob manifest is missing the required key `metadata.name`".into()
            ))?
        );
        let name: JobName = name.parse().map_err(|reason| {
            create_diagnostic(format!(
                "cannot derive a job name from the team and `metadata.name`: {reason}"
            ))
        })?;
        if self.job_names.contains(&name) {
            return Err(create_diagnostic(format!(
                "an earlier CronJob already has the job name {name}: change `metadata.name` of one CronJob"
            )));
        }

        let (schedule, zone) =
            schedule::translate_schedule(&spec.schedule).map_err(create_diagnostic)?;
        let timezone = zone.or(spec.time_zone).unwrap_or_else(|| self.options.timezone.clone());
        let deadline = spec.starting_deadline_seconds.map(to_duration);
        let schedule = Some(schedule).filter(|schedule| !schedule::never_fires(schedule));
        let interval_range = match &schedule {
            Some(schedule) => Some(
                self.get_interval_range(&name, schedule, &timezone).map_err(create_diagnostic)?,
            ),
            None => {
                notes.push(format!(
                    "schedule {} never fires, so the job has no `schedule`, and launches only when it is triggered",
                    quote_value(&spec.schedule)
                ));
                None
            }
        };
        let catchup = interval_range
            .as_ref()
            .map(|range| policy::convert_starting_deadline(deadline, range, notes));
        // A deadline that lasts until the next scheduled time never expires, because only the latest time starts.
        let expiring_deadline =
            deadline.filter(|deadline| interval_range.is_some_and(|range| deadline < range.end()));
        let overlap = policy::convert_concurrency_policy(
            spec.concurrency_policy.as_deref(),
            expiring_deadline,
            notes,
        )
        .map_err(create_diagnostic)?;
        let job_spec = spec.job_template.spec.unwrap_or_default();
        let mut containers = job_spec.template.spec.iter().flat_map(|pod| &pod.containers);
        if containers.next().is_none_or(|container| container.image.is_none()) {
            return Err(create_diagnostic(format!(
                "the pod template of job {name} has no container `image`: set `spec.jobTemplate.spec.template.spec.containers[0].image`"
            )));
        }
        let job_metadata = spec.job_template.metadata.unwrap_or_default();
        if job_metadata
            .labels
            .or(job_metadata.annotations)
            .is_some_and(|entries| !entries.is_empty())
        {
            notes.push(
                "the labels and annotations in jobTemplate.metadata are not imported; those of the pod template are"
                    .into(),
            );
        }
        let job = ImportedJob {
            schedule,
            timezone,
            paused: spec.suspend == Some(true),
            catchup,
            overlap,
            task: convert_task(job_spec, namespace, notes),
        };

        let single_job_file = ImportedJobFile { jobs: [(name.clone(), job)].into() };
        let yaml = validate_job_file(&single_job_file).map_err(create_diagnostic)?;
        self.yaml += yaml.strip_prefix(JOBS_HEADER).expect("`jobs` is the only top-level key");
        self.job_names.insert(name);
        Ok(())
    }

    fn get_interval_range(
        &mut self,
        job: &JobName,
        schedule: &str,
        timezone: &str,
    ) -> Result<RangeInclusive<Duration>, String> {
        Ok(match self.interval_ranges.entry((schedule.into(), timezone.into())) {
            Occupied(occupied) => occupied.get().clone(),
            Vacant(vacant) => {
                vacant.insert(schedule::estimate_interval_range(job, schedule, timezone)?).clone()
            }
        })
    }
}

fn convert_task(mut job: JobSpec, namespace: String, notes: &mut Vec<String>) -> ImportedTask {
    let retries =
        job.backoff_limit_per_index.or(job.backoff_limit).unwrap_or(DEFAULT_BACKOFF_LIMIT);
    let item_count = job.completions.or(job.parallelism).filter(|&item_count| item_count != 1);
    let is_indexed = job.completion_mode.as_deref() == Some("Indexed");
    let behavior_changes = [
        (
            job.active_deadline_seconds.is_some() && (retries > 0 || item_count.is_some()),
            "activeDeadlineSeconds becomes `timeout`, which applies to each attempt instead of the whole Job",
        ),
        (
            item_count.is_some() && job.backoff_limit_per_index.is_none() && retries > 0,
            "backoffLimit becomes `retries`, which applies to each item instead of the whole Job",
        ),
        (
            item_count.is_some() && retries > 0,
            "backoffLimit implies `idempotent`, so a slow item can get a second, concurrent pod",
        ),
        (
            item_count.is_some() && job.completions.is_none(),
            "`completions` is unset: every parallel pod must now succeed, instead of only one",
        ),
        (
            job.pod_failure_policy.is_some(),
            "podFailurePolicy is not imported: every failure counts against `retries`",
        ),
        (job.success_policy.is_some(), "successPolicy is not imported: every item must succeed"),
        (
            job.suspend == Some(true),
            "jobTemplate.spec.suspend is not imported: Jobs are no longer created suspended",
        ),
    ];
    notes.extend(
        behavior_changes
            .into_iter()
            .filter(|&(is_applicable, _)| is_applicable)
            .map(|(_, note)| note.into()),
    );

    let pod = job.template.spec.get_or_insert_default();
    pod.restart_policy = None;
    // Preserve the Kubernetes default of 30 seconds, because Stagger's default is shorter.
    pod.termination_grace_period_seconds.get_or_insert(30);
    if is_indexed {
        pod.containers.iter_mut().take(1).for_each(set_completion_index);
        if pod.containers.len() > 1 || pod.init_containers.is_some() {
            notes.push("JOB_COMPLETION_INDEX is set only in the first container".into());
        }
    }
    let for_each = item_count.or(is_indexed.then_some(1));
    ImportedTask {
        retries,
        backoff: (retries > 0).then_some(BackoffSettings { min: "10s", max: "6m" }),
        // A Job replaces a pod that was lost with its node, unless `backoffLimit` is 0.
        idempotent: retries > 0,
        timeout: job.active_deadline_seconds.map(to_duration).map(format_duration),
        for_each,
        max_parallel: for_each.map(|_| job.parallelism.unwrap_or(1)),
        kubernetes: KubernetesSettings { namespace, template: job.template },
    }
}

fn set_completion_index(container: &mut Container) {
    let build_index_variable = |name: &str| EnvVar {
        name: name.into(),
        value: Some("$(STAGGER_ITEM)".into()),
        value_from: None,
    };
    let variables = container.env.get_or_insert_default();
    for variable in variables.iter_mut() {
        let field = variable.value_from.as_ref().and_then(|source| source.field_ref.as_ref());
        if field.is_some_and(|field| field.field_path.contains("job-completion-index")) {
            *variable = build_index_variable(&variable.name);
        }
    }
    if variables.iter().all(|variable| variable.name != "JOB_COMPLETION_INDEX") {
        variables.insert(0, build_index_variable("JOB_COMPLETION_INDEX"));
    }
}
