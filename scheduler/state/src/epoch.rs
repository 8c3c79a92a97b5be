//! The cluster's identity, and the start of a new epoch by a restore or a takeover.

use std::collections::BTreeMap;

use imbl::OrdSet;
use stagger_model::text::format_count;
use stagger_model::work::{RunId, WorkPosition};
use stagger_model::{ClusterIdentity, HistoryEvent, Problem, SkipReason, Team, Timestamp};

use crate::audit::create_audit_event;
use crate::{ChangeOutcome, Notification, ReplicatedState};

impl ReplicatedState {
    /// Returns `None` before the first log entry.
    pub fn get_cluster_identity(&self) -> Option<ClusterIdentity> {
        Some(ClusterIdentity { id: self.first_entry_at?, epoch: self.engine.get_cluster_epoch()? })
    }

    /// Returns whether the cluster may respond to workers and receive messages: it has bound the stream, and has not stood down.
    pub fn is_stream_owner(&self) -> bool {
        self.outbox.is_bound() && self.outbox.get_conflict().is_none()
    }

    /// Returns `None` before the first log entry.
    pub fn get_work_position(&self) -> Option<WorkPosition> {
        let cluster_epoch = self.engine.get_cluster_epoch()?;
        Some(WorkPosition { cluster_epoch, entry_count: self.work_entry_count })
    }

    /// Returns whether this state lacks entries that were committed up to `position`.
    pub fn is_behind_position(&self, position: WorkPosition) -> bool {
        self.get_work_position().is_some_and(|local| position.is_ahead_of(local))
    }

    /// A provisional copy leaves the reports of earlier epochs with the worker. Without one, a returning original would
    /// conclude that the attempt never started. The run ids of a restored epoch exceed its start time in microseconds.
    pub(super) fn can_acknowledge_report(&self, run: RunId) -> bool {
        !self.outbox.is_provisional()
            || self.engine.get_cluster_epoch().is_some_and(|epoch| run.0 > epoch.0.unsigned_abs())
    }

    /// Returns false after the cluster has stood down.
    pub fn can_send_notifications(&self) -> bool {
        self.outbox.get_conflict().is_none()
    }

    /// Returns the teams that get no notification yet, because their alerts may concern runs that the original has finished.
    pub fn get_unresumed_teams(&self) -> &OrdSet<Team> {
        &self.unresumed_teams
    }

    /// Counts each team's jobs that a restore or a takeover paused. It reads every job.
    pub(super) fn count_restored_jobs(&self) -> BTreeMap<Team, usize> {
        let mut job_counts = BTreeMap::new();
        for job in self.timetable.iter_jobs() {
            if job.get_pause_reason() == Some(SkipReason::Restored) {
                *job_counts.entry(Team::from_job(&job.name)).or_default() += 1;
            }
        }
        job_counts
    }

    /// Describes what waits for a resume: for the whole cluster until the first resume, and then for each team.
    pub fn list_restore_problems(&self) -> Vec<Problem> {
        if self
            .get_cluster_identity()
            .is_none_or(|cluster| cluster.epoch.0 == cluster.id.as_micros())
        {
            return Vec::new();
        }
        let create_problem = |team_jobs: Option<(&Team, usize)>, is_unresumed: bool| {
            let team = team_jobs.map(|(team, _)| team);
            // Every team sees the cluster's problem, so it has no job count.
            let subject = team_jobs.map_or("jobs are".into(), |(team, job_count)| {
                let verb = if job_count == 1 { "is" } else { "are" };
                format!("{} of team {team} {verb}", format_count(job_count, "job"))
            });
            let remedy = match (self.outbox.get_conflict(), team) {
                (Some(_), _) => "the cluster has stood down, so `stagger cluster take-over` must precede their resume".into(),
                (None, None) => "run `stagger resume --restored`".into(),
                (None, Some(team)) => format!("run `stagger resume --restored --team {team}`"),
            };
            let description = format!(
                "{subject} paused after a restore{}{}: {remedy}",
                match (is_unresumed, team) {
                    (false, _) => "",
                    (true, None) => ", and no notification is sent",
                    (true, Some(_)) => ", and the team gets no notification",
                },
                if self.outbox.is_provisional() { " and no launch is published" } else { "" },
            );
            Problem { description, team: team.cloned() }
        };
        if self.outbox.is_awaiting_resume() {
            return vec![create_problem(None, true)];
        }
        let mut job_counts = self.count_restored_jobs();
        for team in &self.unresumed_teams {
            job_counts.entry(team.clone()).or_default();
        }
        Vec::from_iter(job_counts.iter().map(|(team, &job_count)| {
            create_problem(Some((team, job_count)), self.unresumed_teams.contains(team))
        }))
    }

    /// Starts a new epoch from a backup.
    pub fn restore_from_backup(&mut self, at: Timestamp) -> Vec<HistoryEvent> {
        let mut events = Vec::new();
        self.start_epoch(at, false, &mut events);
        self.raise_alerts(&mut events);
        self.last_entry_at = Some(at);
        events.push(create_audit_event(at, "root", "restore", "cluster", None));
        events
    }

    /// Starts a new epoch if the cluster has stood down. The publisher then binds the stream, unless its owner is running.
    pub(super) fn take_over_stream(
        &mut self,
        at: Timestamp,
        actor: &str,
        events: &mut Vec<HistoryEvent>,
    ) -> ChangeOutcome {
        let has_conflict = self.outbox.get_conflict().is_some();
        if has_conflict {
            self.start_epoch(at, true, events);
            events.push(create_audit_event(at, actor, "take over", "cluster", None));
        }
        ChangeOutcome::Changed(has_conflict.into())
    }

    /// The state may lack events before `at`, so jobs are paused, open runs become `unknown`, and pending launches and
    /// backfills are abandoned.
    fn start_epoch(&mut self, at: Timestamp, is_takeover: bool, events: &mut Vec<HistoryEvent>) {
        self.finish_pending_edits();
        let open_jobs = self.engine.list_open_runs().map(|(launch, ..)| &launch.job);
        self.unresumed_teams = (self.timetable.iter_names().chain(open_jobs).map(Team::from_job))
            .chain(self.notifications.undelivered.values().map(Notification::get_team))
            .collect();
        self.timetable.pause_jobs_after_restore(at);
        self.engine.invalidate_open_runs(at);
        for event in self.engine.take_events() {
            if let HistoryEvent::Run(run) = &event {
                self.record_backfill_run(run, events);
            }
            events.push(event);
        }
        self.outbox.unbind_stream(is_takeover, events);
        self.cancel_pending_backfill_launches(|_| true);
        self.staged_edits.clear();
        // Advance past every suffix number that the previous epoch could have used.
        self.last_suffix_number = self.last_suffix_number.max(at.as_seconds().unsigned_abs());
    }
}
