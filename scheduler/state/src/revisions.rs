//! Determines whether a change since an apply was planned can invalidate it, so that unrelated teams never conflict.
//!
//! A change records the state revision under each of its keys. An apply conflicts if, for any of its own keys, the opposing key
//! was recorded after the revision that it read.

use std::collections::BTreeSet;

use imbl::OrdMap;
use minicbor::{Decode, Encode};
use stagger_model::{JobName, JobSpec, PoolName, TaskSpec, Team, format};
use stagger_timetable::TimetableEdit;

use super::{DefinitionEdit, ReplicatedState};

/// Bounds the keys of teams and pools that no longer exist. Clearing them makes the applies in progress plan again.
const MAX_RECORDED_KEYS: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum RevisionKey {
    /// Any change to the team's jobs or pools.
    #[n(0)]
    Team(#[n(0)] Team),
    #[n(1)]
    Pool(#[n(0)] PoolName),
    /// A job of the team is removed, loses a task, or changes its schedule.
    #[n(2)]
    UpstreamChanged(#[n(0)] Team),
    /// A job or a backfill starts to depend on a job of the team.
    #[n(3)]
    UpstreamReferenced(#[n(0)] Team),
    /// The pool is removed, or allows fewer slots for one task.
    #[n(4)]
    PoolReduced(#[n(0)] PoolName),
    #[n(5)]
    PoolReferenced(#[n(0)] PoolName),
    /// The pending times of a backfill of the team are edited.
    #[n(6)]
    BackfillWindows(#[n(0)] Team),
    /// The dependencies of an existing job with upstream jobs change. Two such changes can together form a cycle.
    #[n(7)]
    DependencyGraph,
    /// A job starts to listen on a subject, which must not overlap the subjects of other teams.
    #[n(8)]
    MessageSubjects,
    /// An apply prunes the jobs of every team.
    #[n(9)]
    UnscopedPrune,
}

impl RevisionKey {
    fn to_opposing_key(&self) -> Self {
        match self.clone() {
            Self::UpstreamChanged(team) => Self::UpstreamReferenced(team),
            Self::UpstreamReferenced(team) => Self::UpstreamChanged(team),
            Self::PoolReduced(pool) => Self::PoolReferenced(pool),
            Self::PoolReferenced(pool) => Self::PoolReduced(pool),
            key => key,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct RevisionIndex {
    #[cbor(n(0), with = "format::foreign")]
    revisions: OrdMap<RevisionKey, u64>,
    /// The revision of every key that `revisions` omits.
    #[n(1)]
    default_revision: u64,
}

fn get_tasks(spec: &JobSpec) -> &[TaskSpec] {
    spec.pipeline.as_ref().map_or(&[], |pipeline| &pipeline.tasks)
}

fn list_upstream_keys(tasks: &[TaskSpec]) -> impl Iterator<Item = RevisionKey> {
    let upstreams =
        tasks.iter().flat_map(|task| &task.after).filter_map(|after| after.as_upstream());
    upstreams.map(|upstream| RevisionKey::UpstreamReferenced(Team::from_job(&upstream.job)))
}

/// Lists one `Team` key for each run of adjacent `jobs` in the same team.
pub(super) fn list_team_keys<'a>(
    jobs: impl IntoIterator<Item = &'a JobName>,
) -> impl Iterator<Item = RevisionKey> {
    let mut previous_team = None;
    let jobs = jobs.into_iter();
    jobs.filter(move |&job| previous_team.replace(job.get_team()) != Some(job.get_team()))
        .map(|job| RevisionKey::Team(Team::from_job(job)))
}

/// Adds the keys, other than `Team`, of an edit of `job` from `old` to `new`.
fn add_job_keys(
    keys: &mut BTreeSet<RevisionKey>,
    job: &JobName,
    old: Option<&JobSpec>,
    new: &JobSpec,
) {
    let (old_tasks, tasks) = (old.map_or_default(get_tasks), get_tasks(new));
    let are_tasks_equal = |is_equal: fn(&TaskSpec, &TaskSpec) -> bool| {
        old_tasks.len() == tasks.len()
            && old_tasks.iter().zip(tasks).all(|(old, new)| is_equal(old, new))
    };
    if !are_tasks_equal(|old, new| old.pool == new.pool && old.slots == new.slots) {
        keys.extend(
            tasks.iter().filter_map(|task| task.pool.clone()).map(RevisionKey::PoolReferenced),
        );
    }
    let has_new_timing = old.is_some_and(|old| old.timing != new.timing);
    let has_new_graph = !are_tasks_equal(|old, new| {
        old.name == new.name && old.needs == new.needs && old.after == new.after
    });
    if has_new_graph || has_new_timing {
        keys.extend(list_upstream_keys(tasks));
    }
    // No concurrent apply can refer to a new job, so a new job is in no cycle that its own plan missed.
    if has_new_graph && old.is_some() && list_upstream_keys(tasks).next().is_some() {
        keys.insert(RevisionKey::DependencyGraph);
    }
    if has_new_timing || (old.is_some() && !are_tasks_equal(|old, new| old.name == new.name)) {
        keys.insert(RevisionKey::UpstreamChanged(Team::from_job(job)));
    }
    if new.on_message.is_some() && old.is_none_or(|old| old.on_message != new.on_message) {
        keys.insert(RevisionKey::MessageSubjects);
    }
}

impl ReplicatedState {
    /// Returns the keys of `edits`, which were planned from this state.
    pub fn collect_revision_keys(&self, edits: &[DefinitionEdit]) -> BTreeSet<RevisionKey> {
        let (mut keys, mut jobs) = (BTreeSet::new(), Vec::new());
        for edit in edits {
            match edit {
                DefinitionEdit::Job(TimetableEdit::Put { name, spec, .. }) => {
                    add_job_keys(
                        &mut keys,
                        name,
                        self.timetable.get_job(name).map(|job| &*job.spec),
                        spec,
                    );
                    jobs.push(name);
                }
                DefinitionEdit::Job(TimetableEdit::SetOffset { name, .. }) => jobs.push(name),
                DefinitionEdit::Job(TimetableEdit::Remove(name)) => {
                    keys.insert(RevisionKey::UpstreamChanged(Team::from_job(name)));
                    jobs.push(name);
                }
                DefinitionEdit::PutPool(name, ..) | DefinitionEdit::RemovePool(name) => {
                    let old = self.engine.get_pool_spec(name);
                    let new = if let DefinitionEdit::PutPool(_, spec, _) = edit {
                        Some(spec)
                    } else {
                        None
                    };
                    let [old_slots, new_slots] =
                        [old, new].map(|spec| Some(spec?.get_max_task_slots()));
                    keys.insert(RevisionKey::Pool(name.clone()));
                    keys.extend(
                        (new_slots < old_slots).then(|| RevisionKey::PoolReduced(name.clone())),
                    );
                    keys.extend(
                        old.into_iter().chain(new).map(|spec| RevisionKey::Team(spec.team.clone())),
                    );
                }
                DefinitionEdit::SetBackfillWindow(number, ..) => {
                    let team =
                        self.backfills.get(number).map(|backfill| Team::from_job(&backfill.job));
                    keys.extend(team.map(RevisionKey::BackfillWindows));
                }
            }
        }
        keys.extend(list_team_keys(jobs));
        keys
    }

    /// Returns whether a change after `base_revision` conflicts with edits that have `keys`.
    pub(super) fn has_conflicting_change(
        &self,
        base_revision: u64,
        keys: &BTreeSet<RevisionKey>,
    ) -> bool {
        let RevisionIndex { revisions, default_revision } = &self.revision_index;
        keys.iter().any(|key| {
            base_revision < *revisions.get(&key.to_opposing_key()).unwrap_or(default_revision)
        })
    }

    /// Records a change that has `keys`. The change must already have incremented the state's revision.
    pub(super) fn record_revision(&mut self, keys: impl IntoIterator<Item = RevisionKey>) {
        let revision = self.get_revision();
        self.revision_index.revisions.extend(keys.into_iter().map(|key| (key, revision)));
        if self.revision_index.revisions.len() > MAX_RECORDED_KEYS {
            self.revision_index =
                RevisionIndex { revisions: OrdMap::new(), default_revision: revision };
        }
    }

    /// Records a change to `jobs` that leaves their definitions as they are.
    pub(super) fn record_team_revisions<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = &'a JobName>,
    ) {
        self.record_revision(list_team_keys(jobs));
    }

    /// Records a backfill of `job`, whose windows depend on the schedules of its upstream jobs.
    pub(super) fn record_backfill_revision(&mut self, job: &JobName) {
        let tasks = self.timetable.get_job(job).map_or_default(|job| get_tasks(&job.spec));
        let keys = Vec::from_iter(list_upstream_keys(tasks).chain(list_team_keys([job])));
        self.record_revision(keys);
    }
}
