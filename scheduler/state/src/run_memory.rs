//! Checks launches and reruns against the memory limit of open runs.

use stagger_engine::{RerunSpec, RunArguments, RunMemoryClass, estimate_run_bytes};
use stagger_model::{JobName, JobSpec, Team};

use super::{CommandError, ReplicatedState};

impl ReplicatedState {
    /// Returns whether a run of `job` fits the limit of `class`. A job without tasks opens no run.
    pub(super) fn has_run_memory(
        &self,
        (job, spec): (&JobName, &JobSpec),
        arguments: &RunArguments,
        class: RunMemoryClass,
    ) -> bool {
        self.engine.is_format_1_replay
            || spec.pipeline.as_ref().is_none_or(|pipeline| {
                let usage = self.engine.get_memory_usage();
                usage.has_run_capacity(&Team::from_job(job), pipeline, arguments, class)
            })
    }

    /// Returns whether a scheduled or triggered run of `job` fits.
    pub(super) fn has_launch_memory(
        &self,
        job: &JobName,
        spec: &JobSpec,
        arguments: &RunArguments,
    ) -> bool {
        self.has_run_memory((job, spec), arguments, RunMemoryClass::AdditionalOfJob)
            || (self.engine.list_open_launches(job).next().is_none()
                && self.has_run_memory((job, spec), arguments, RunMemoryClass::FirstOfJob))
    }

    /// Returns an error unless all of `reruns` fit.
    pub fn validate_rerun_memory(&self, reruns: &[RerunSpec]) -> Result<(), CommandError> {
        let mut usage = self.engine.get_memory_usage().clone();
        for RerunSpec { new_run, .. } in reruns.iter().filter(|_| !self.engine.is_format_1_replay) {
            let job = self.timetable.get_job(&new_run.launch.job);
            let Some(pipeline) = job.and_then(|job| job.spec.pipeline.as_ref()) else { continue };
            let team = Team::from_job(&new_run.launch.job);
            let run_bytes = estimate_run_bytes(pipeline, &new_run.arguments);
            if !usage.has_capacity(&team, run_bytes, RunMemoryClass::Repeated) {
                return Err(CommandError::RunMemoryLimit(team));
            }
            usage.reserve_bytes(team, run_bytes);
        }
        Ok(())
    }
}
