use std::sync::Arc;

use stagger_model::{JobName, JobSpec, LaunchName, Timestamp};

use crate::catchup::{self, DecisionBudget};
use crate::due_queue::{DueQueue, TeamDueJobs};
use crate::plan::{SchedulePlan, SchedulePlanner};
use crate::{JobId, ScheduleDecision, ScheduledJob, Timetable};

/// Limits the search time for one log entry to about 10 ms. The remaining skips of a long outage go into the next entry.
const MAX_SEARCHES_PER_ENTRY: usize = 100_000;

/// Each team gets at least one launch, which can exceed its share. An entry ends at this multiple of its limit, which fits the
/// launches of three jobs with 10,000 tasks beside those of other teams.
const MAX_LIMIT_MULTIPLE: usize = 8;

/// Jobs ordered by due time. Every server maintains this index, so a new leader can launch immediately.
#[derive(Debug, Default)]
pub struct DueIndex {
    planner: SchedulePlanner,
    slots: Vec<Option<DueIndexSlot>>,
    queue: DueQueue,
}

#[derive(Debug)]
struct DueIndexSlot {
    revision: u64,
    team: Arc<str>,
    plan: SchedulePlan,
    due_at: Option<Timestamp>,
}

impl DueIndex {
    pub fn from_timetable(timetable: &Timetable) -> Self {
        let mut index = Self::default();
        index.refresh_jobs(timetable, timetable.iter_ids());
        index
    }

    /// Recomputes the due time of each job in `modified_ids`.
    pub fn refresh_jobs(
        &mut self,
        timetable: &Timetable,
        modified_ids: impl IntoIterator<Item = JobId>,
    ) {
        for id in modified_ids {
            let slot_index = id.0 as usize;
            if self.slots.len() <= slot_index {
                self.slots.resize_with(slot_index + 1, || None);
            }
            let previous_slot = self.slots[slot_index].take();
            let job = timetable.get_job_by_id(id);
            let (plan, team, previous_due_at) = match (previous_slot, job) {
                (Some(slot), Some(job)) if slot.revision == job.revision => {
                    (slot.plan, slot.team, slot.due_at)
                }
                (slot, job) => {
                    // The slot may have been reused for a job of another team.
                    if let Some(slot) = slot {
                        self.queue.move_job(&slot.team, id, slot.due_at, None);
                    }
                    let Some(job) = job else { continue };
                    (
                        job.build_plan(&mut self.planner),
                        self.queue.intern_team(job.name.get_team()),
                        None,
                    )
                }
            };
            let Some(job) = job else { continue };
            let due_at = if job.is_removed() {
                Some(Timestamp::default())
            } else {
                job.iter_occurrences(&plan, &mut self.planner)
                    .next()
                    .map(|occurrence| occurrence.planned_at)
            };
            self.queue.move_job(&team, id, previous_due_at, due_at);
            self.slots[slot_index] =
                Some(DueIndexSlot { revision: job.revision, team, plan, due_at });
        }
    }

    pub fn get_next_due_time(&self) -> Option<Timestamp> {
        self.queue.get_next_due_time()
    }

    fn get_queued_job<'a>(
        &'a self,
        timetable: &'a Timetable,
        id: JobId,
    ) -> (&'a ScheduledJob, &'a SchedulePlan) {
        let (Some(job), Some(slot)) = (timetable.get_job_by_id(id), &self.slots[id.0 as usize])
        else {
            unreachable!(
                "DueIndex is stale: {id:?} has no job or no slot; call refresh_jobs after every timetable change"
            );
        };
        (job, &slot.plan)
    }

    /// Returns the first pending launch of each due job, if that launch's deadline is at or before `now`.
    pub fn find_overdue_launches<'a>(
        &'a self,
        timetable: &'a Timetable,
        now: Timestamp,
    ) -> impl Iterator<Item = LaunchName> + 'a {
        let mut planner = SchedulePlanner::default();
        let due_jobs =
            self.queue.list_due_teams(now).flat_map(move |jobs| list_due_jobs(jobs, now));
        due_jobs.filter_map(move |(_, id)| {
            let (job, plan) = self.get_queued_job(timetable, id);
            let deadline = job.spec.deadline?;
            let occurrence = job
                .iter_occurrences(plan, &mut planner)
                .next()
                .filter(|occurrence| !occurrence.is_excepted)?;
            (occurrence.scheduled_at + deadline <= now)
                .then(|| LaunchName::from_schedule(job.name.clone(), occurrence.scheduled_at))
        })
    }

    /// Calls [`Self::decide_due_jobs_of_teams`] for all teams.
    pub fn decide_due_jobs(
        &self,
        timetable: &Timetable,
        now: Timestamp,
        limit: usize,
    ) -> Vec<ScheduleDecision> {
        self.decide_due_jobs_of_teams(timetable, now, limit, |_, _| true, |_| true)
    }

    /// Returns decisions for the jobs due at `now`, oldest first. The teams share the weight `limit` equally, so one team's
    /// backlog does not delay the others. `is_team_ready` receives each team's earliest due job, and that job's due time.
    /// A job for which `is_job_ready` is false stays due.
    pub fn decide_due_jobs_of_teams(
        &self,
        timetable: &Timetable,
        now: Timestamp,
        limit: usize,
        is_team_ready: impl Fn(&JobName, Timestamp) -> bool,
        is_job_ready: impl Fn(&JobSpec) -> bool,
    ) -> Vec<ScheduleDecision> {
        let teams = self.queue.list_due_teams(now).filter(|jobs| {
            jobs.first().is_some_and(|&(due_at, id)| {
                is_team_ready(&self.get_queued_job(timetable, id).0.name, due_at)
            })
        });
        let teams = Vec::from_iter(teams.take(limit));
        let mut planner = SchedulePlanner::default();
        let (mut decisions, mut total_weight) = (Vec::new(), 0);
        // The teams that are least behind come first, in case the entry ends early.
        for jobs in teams.iter().rev() {
            if total_weight >= limit.saturating_mul(MAX_LIMIT_MULTIPLE) {
                break;
            }
            let mut budget = DecisionBudget {
                remaining_actions: limit / teams.len(),
                remaining_searches: MAX_SEARCHES_PER_ENTRY.div_ceil(teams.len()),
                consumed_weight: 0,
            };
            for (due_at, id) in list_due_jobs(jobs, now) {
                if budget.is_exhausted() {
                    break;
                }
                let (job, plan) = self.get_queued_job(timetable, id);
                if !is_job_ready(&job.spec) {
                    continue;
                }
                let actions =
                    catchup::decide_actions(job, plan, &mut planner, now, timetable, &mut budget);
                decisions.extend(actions.into_iter().map(|action| {
                    (due_at, ScheduleDecision { job: id, revision: job.revision, action })
                }));
            }
            total_weight += budget.consumed_weight;
        }
        decisions.sort_by_key(|(due_at, decision)| (*due_at, decision.job));
        decisions.into_iter().map(|(_, decision)| decision).collect()
    }
}

fn list_due_jobs(jobs: &TeamDueJobs, now: Timestamp) -> impl Iterator<Item = (Timestamp, JobId)> {
    jobs.iter().copied().take_while(move |&(due_at, _)| due_at <= now)
}
