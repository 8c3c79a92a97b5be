use stagger_model::{
    AttemptRow, BackfillRow, JobDependencyRow, JobName, JobRow, JobTaskRow, LaunchRow,
    LostLaunchRange, OpenRowSource, PoolRow, PublishStatus, RunRow, TaskRow,
};
use stagger_timetable::SchedulePlanner;

use super::ReplicatedState;

impl OpenRowSource for ReplicatedState {
    fn iter_jobs<'a>(&'a self, job: Option<&'a JobName>) -> Box<dyn Iterator<Item = JobRow> + 'a> {
        let mut planner = SchedulePlanner::default();
        let selected_job = job.and_then(|job| self.timetable.get_job(job));
        let jobs = selected_job
            .into_iter()
            .chain(self.timetable.iter_jobs().take_while(move |_| job.is_none()));
        Box::new(jobs.map(move |job| job.build_row(&mut planner)))
    }

    fn iter_job_tasks<'a>(
        &'a self,
        job: Option<&'a JobName>,
    ) -> Box<dyn Iterator<Item = JobTaskRow> + 'a> {
        let selected_job = job.and_then(|job| self.timetable.get_job(job));
        let other_jobs = self.timetable.iter_jobs().take_while(move |_| job.is_none());
        let jobs = selected_job.into_iter().chain(other_jobs);
        let pipelines = jobs.filter_map(|job| Some((&job.name, job.spec.pipeline.as_ref()?)));
        Box::new(pipelines.flat_map(|(job, pipeline)| {
            let create_row =
                |index| JobTaskRow { job: job.clone(), pipeline: pipeline.clone(), index };
            (0..pipeline.tasks.len()).map(create_row)
        }))
    }

    fn iter_job_dependencies<'a>(
        &'a self,
        job: Option<&'a JobName>,
    ) -> Box<dyn Iterator<Item = JobDependencyRow> + 'a> {
        let selected_job = job.and_then(|job| self.timetable.get_job(job));
        let other_jobs = self.timetable.iter_dependent_jobs().take_while(move |_| job.is_none());
        let jobs = selected_job.into_iter().chain(other_jobs);
        Box::new(jobs.flat_map(|job| job.iter_dependency_rows()))
    }

    fn iter_launches(&self) -> Box<dyn Iterator<Item = LaunchRow> + '_> {
        Box::new(
            self.outbox
                .list_launches()
                .map(|launch| LaunchRow::Launched(launch.clone(), PublishStatus::Pending)),
        )
    }

    fn list_lost_launches(&self) -> &[LostLaunchRange] {
        self.outbox.list_lost_ranges()
    }

    fn iter_runs<'a>(&'a self, job: Option<&'a JobName>) -> Box<dyn Iterator<Item = RunRow> + 'a> {
        Box::new(self.engine.list_run_rows(job))
    }

    fn iter_tasks<'a>(
        &'a self,
        job: Option<&'a JobName>,
    ) -> Box<dyn Iterator<Item = TaskRow> + 'a> {
        Box::new(self.engine.list_task_rows(job))
    }

    fn iter_pools(&self) -> Box<dyn Iterator<Item = PoolRow> + '_> {
        Box::new(self.engine.list_pool_rows())
    }

    fn iter_failures<'a>(
        &'a self,
        job: Option<&'a JobName>,
    ) -> Box<dyn Iterator<Item = stagger_model::FailureRow> + 'a> {
        let (mut planner, ranges) = (SchedulePlanner::default(), self.failures.iter_ranges(job));
        Box::new(ranges.map(move |(job, range)| self.build_failure_row(&mut planner, job, range)))
    }

    fn iter_mutes(&self) -> Box<dyn Iterator<Item = stagger_model::Mute> + '_> {
        Box::new(self.mutes.list_mutes().cloned())
    }

    fn iter_backfills(&self) -> Box<dyn Iterator<Item = BackfillRow> + '_> {
        Box::new(self.list_open_backfill_rows())
    }

    fn iter_attempts<'a>(
        &'a self,
        job: Option<&'a JobName>,
    ) -> Box<dyn Iterator<Item = AttemptRow> + 'a> {
        Box::new(self.engine.list_attempt_rows(job))
    }
}
