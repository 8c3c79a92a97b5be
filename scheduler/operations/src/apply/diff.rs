//! Compares loaded job files with the cluster's definitions, and builds the edits that update the cluster to match the files.

use std::sync::Arc;

use foldhash::HashSet;
use stagger_jobfile::{ExistingDefinitions, JobFileDefinitions, diff_jobs, diff_pools};
use stagger_model::text::format_count;
use stagger_model::{JobName, JobSpec, PoolName, PoolSpec, Team, Timestamp};
use stagger_state::{DefinitionEdit, ReplicatedState};
use stagger_timetable::{DefinitionSource, SchedulePlanner, TimetableEdit};

use super::options::ApplyOptions;
use super::source::{SourceMoves, SourcedSpecCache};
use crate::error::{OperationError, Result};
use crate::responses::{ApplyDiff, ChangeKind, JobChange, LaunchDelay, PoolChange};

/// Job changes beyond this limit are counted but not listed.
const MAX_LISTED_CHANGES: usize = 1_000;

struct DiffBuilder<'a> {
    state: &'a ReplicatedState,
    options: &'a ApplyOptions,
    diff: ApplyDiff,
    edits: Vec<DefinitionEdit>,
    removed_jobs: HashSet<&'a JobName>,
    removed_pools: HashSet<&'a PoolName>,
    source_moves: SourceMoves<'a>,
    /// True if `edits` remove a job, task, schedule or pool, or lower a pool's slot limit, which can invalidate other jobs.
    may_break_dependents: bool,
}

pub fn compute_diff(
    state: &ReplicatedState,
    definitions: &JobFileDefinitions,
    options: &ApplyOptions,
    now: Timestamp,
) -> Result<(ApplyDiff, Vec<DefinitionEdit>)> {
    let (diff, edits, removed_jobs, removed_pools, source_moves) = Default::default();
    let mut builder = DiffBuilder {
        state,
        options,
        diff,
        edits,
        removed_jobs,
        removed_pools,
        source_moves,
        may_break_dependents: false,
    };
    builder.diff_pools(definitions)?;
    builder.diff_jobs(definitions, now);
    let defined_jobs: HashSet<_> = definitions.jobs.iter().map(|(name, _)| name).collect();
    if options.prune {
        builder.prune_definitions(definitions, &defined_jobs);
    }

    let retained_jobs = state.timetable.iter_jobs().take_while(|_| builder.may_break_dependents);
    let retained_jobs = retained_jobs.filter(|job| {
        !defined_jobs.contains(&job.name) && !builder.removed_jobs.contains(&job.name)
    });
    definitions
        .validate_references(Some(&builder), retained_jobs.map(|job| (&job.name, &*job.spec)))?;
    let mut warnings = definitions.collect_warnings(Some(&builder), now);
    warnings.extend(builder.source_moves.list_warnings());
    warnings.extend(builder.find_unsourced_job_warning(&defined_jobs));
    Ok((ApplyDiff { warnings, ..builder.diff }, builder.edits))
}

impl ExistingDefinitions for DiffBuilder<'_> {
    fn get_job(&self, name: &JobName) -> Option<&JobSpec> {
        let job = self.state.timetable.get_job(name)?;
        (!self.removed_jobs.contains(name)).then_some(&job.spec)
    }

    fn get_pool(&self, name: &PoolName) -> Option<&PoolSpec> {
        self.state.engine.get_pool_spec(name).filter(|_| !self.removed_pools.contains(name))
    }

    fn get_visible_team(&self) -> Option<&Team> {
        self.options.team.as_ref()
    }

    fn list_pool_names(&self) -> Vec<&str> {
        let names = self.state.engine.list_pools().map(|(name, ..)| name);
        names.filter(|name| !self.removed_pools.contains(name)).map(PoolName::as_str).collect()
    }
}

impl DiffBuilder<'_> {
    fn diff_pools(&mut self, definitions: &JobFileDefinitions) -> Result<()> {
        for pool in &definitions.pools {
            let (name, old) = (&pool.name, self.state.engine.get_pool_spec(&pool.name));
            let mut new =
                old.map_or_else(|| pool.spec.clone(), |old| pool.to_spec_with_owner(&old.team));
            let owner = old.unwrap_or(&new).team.clone();
            let is_owner = self.options.team.as_ref().is_none_or(|team| *team == owner);
            // A team may repeat the definition of another team's pool, which must not change the pool's source.
            let source = self.options.source.clone().filter(|_| is_owner);
            new.source = source.or_else(|| old?.source.clone());
            if old == Some(&new) {
                continue;
            } else if !is_owner {
                return Err(OperationError::PoolOfOtherTeam { pool: name.clone(), owner });
            }
            if let Some(old) = old {
                self.source_moves
                    .record_definition(&old.source, &new.source, || format!("pool {name}"));
            }
            self.may_break_dependents |=
                old.is_some_and(|old| new.get_max_task_slots() < old.get_max_task_slots());
            let (change, fields) = match old {
                Some(old) => (ChangeKind::Changed, diff_pools(old, &new)),
                None => (
                    ChangeKind::Added,
                    diff_pools(
                        &PoolSpec {
                            source: new.source.clone(),
                            ..PoolSpec::new(new.team.clone(), new.slots)
                        },
                        &new,
                    ),
                ),
            };
            self.diff.pools.push(PoolChange {
                pool: name.clone(),
                change,
                team: new.team.clone(),
                slots: new.slots,
                fields,
            });
            self.edits.push(DefinitionEdit::PutPool(name.clone(), new, self.options.origin));
        }
        Ok(())
    }

    fn diff_jobs(&mut self, definitions: &JobFileDefinitions, now: Timestamp) {
        let (mut planner, mut sourced_specs) =
            (SchedulePlanner::default(), SourcedSpecCache::default());
        for (name, spec) in &definitions.jobs {
            let old = self.state.timetable.get_job(name);
            let source = self.options.source.as_ref().or_else(|| old?.spec.source.as_ref());
            let spec = &sourced_specs.assign_source(spec, source);
            if old.is_some_and(|old| old.spec == *spec) {
                self.diff.unchanged += 1;
                continue;
            }
            let paused = match old {
                None => self.options.paused || spec.paused,
                Some(old) if old.spec.paused == spec.paused => old.is_paused(),
                Some(_) => spec.paused,
            };
            let mut build_plan = || {
                let existing_plan = old
                    .filter(|old| old.is_offset_preserved(spec))
                    .map(|old| old.build_plan(&mut planner));
                existing_plan.or_else(|| planner.build_plan(name, &spec.timing).ok())
            };
            // A plan for each job would slow a large apply, so only a dry run finds the longest delay.
            if self.options.dry_run
                && spec.timing.spread.is_some()
                && !spec.timing.schedules.is_empty()
                && let Some(plan) = build_plan()
            {
                self.diff.record_delay(name, plan.get_offset().as_secs());
            }
            self.diff.record_job_change(name, old.map(|old| &*old.spec), Some(spec), || {
                let plan = build_plan().filter(|_| !spec.timing.schedules.is_empty());
                let next = plan
                    .as_ref()
                    .filter(|_| !paused)
                    .and_then(|plan| plan.find_next_occurrence(now));
                (next.map(|next| next.planned_at), plan.map(|plan| plan.get_offset().as_secs()))
            });
            if let Some(old) = old {
                self.source_moves
                    .record_definition(&old.spec.source, &spec.source, || format!("job {name}"));
            }
            self.may_break_dependents |=
                old.is_some_and(|old| removes_task_or_schedule(&old.spec, spec));
            let origin = old
                .map(|old| old.origin)
                .filter(|_| self.options.origin == DefinitionSource::Applied)
                .unwrap_or(self.options.origin);
            self.edits.push(DefinitionEdit::Job(TimetableEdit::Put {
                name: name.clone(),
                spec: spec.clone(),
                origin,
                paused,
            }));
        }
    }

    fn prune_definitions(
        &mut self,
        definitions: &JobFileDefinitions,
        defined_jobs: &HashSet<&JobName>,
    ) {
        let (state, options) = (self.state, self.options);
        let is_prunable = |team: &str, source: &Option<Arc<String>>, is_watched: bool| {
            *source == options.source
                && match &options.team {
                    Some(scope) => scope.as_str() == team,
                    None => source.is_some() || is_watched,
                }
        };
        for job in state
            .timetable
            .iter_jobs()
            .filter(|job| {
                is_prunable(
                    job.name.get_team(),
                    &job.spec.source,
                    job.origin == DefinitionSource::Watched,
                )
            })
            .filter(|job| !defined_jobs.contains(&job.name))
        {
            self.diff.record_job_change(&job.name, Some(&job.spec), None, || (None, None));
            self.edits.push(DefinitionEdit::Job(TimetableEdit::Remove(job.name.clone())));
            self.removed_jobs.insert(&job.name);
        }
        let defined_pools: HashSet<_> = definitions.pools.iter().map(|pool| &pool.name).collect();
        for (name, spec, is_watched) in
            state.engine.list_pools().filter(|(name, ..)| !defined_pools.contains(name))
        {
            if is_prunable(spec.team.as_str(), &spec.source, is_watched) {
                let (pool, team) = (name.clone(), spec.team.clone());
                self.diff.pools.push(PoolChange {
                    pool,
                    change: ChangeKind::Removed,
                    team,
                    slots: spec.slots,
                    fields: Vec::new(),
                });
                self.edits.push(DefinitionEdit::RemovePool(name.clone()));
                self.removed_pools.insert(name);
            }
        }
        self.may_break_dependents |=
            !self.removed_jobs.is_empty() || !self.removed_pools.is_empty();
    }

    /// The first apply with a source does not prune a job that the same commit deleted, because that job has no source.
    fn find_unsourced_job_warning(&self, defined_jobs: &HashSet<&JobName>) -> Option<String> {
        if !self.options.prune || !self.source_moves.has_adoption() {
            return None;
        }
        let mut jobs = self.state.timetable.iter_jobs().filter(|job| {
            job.spec.source.is_none()
                && job.name.is_in_team(self.options.team.as_ref())
                && !defined_jobs.contains(&job.name)
        });
        let first_job = &jobs.next()?.name;
        Some(format!(
            "`prune` keeps {} without a source, starting with {first_job}: apply the files that define each with their own --source, and then remove any others with --team and --prune",
            format_count(1 + jobs.count(), "job")
        ))
    }
}

/// Returns true if `new` removes a task or all schedules of `old`, which can break the `after` dependencies of other jobs.
fn removes_task_or_schedule(old: &JobSpec, new: &JobSpec) -> bool {
    let collect_task_names = |spec: &'_ JobSpec| -> HashSet<_> {
        spec.pipeline
            .iter()
            .flat_map(|pipeline| &pipeline.tasks)
            .map(|task| task.name.clone())
            .collect()
    };
    (new.timing.schedules.is_empty() && !old.timing.schedules.is_empty())
        || !collect_task_names(old).is_subset(&collect_task_names(new))
}

impl ApplyDiff {
    fn record_delay(&mut self, job: &JobName, offset_seconds: u64) {
        if offset_seconds > self.longest_delay.as_ref().map_or(0, |delay| delay.offset_seconds) {
            self.longest_delay = Some(LaunchDelay { job: job.clone(), offset_seconds });
        }
    }

    fn record_job_change(
        &mut self,
        job: &JobName,
        old: Option<&JobSpec>,
        new: Option<&JobSpec>,
        find_next_time_and_offset: impl FnOnce() -> (Option<Timestamp>, Option<u64>),
    ) {
        let (change, count) = match (old, new) {
            (None, _) => (ChangeKind::Added, &mut self.added),
            (_, None) => (ChangeKind::Removed, &mut self.removed),
            _ => (ChangeKind::Changed, &mut self.changed),
        };
        *count += 1;
        if self.jobs.len() < MAX_LISTED_CHANGES {
            let schedule = new.or(old).and_then(|spec| spec.timing.format_schedules());
            let fields = old.zip(new).map(|(old, new)| diff_jobs(old, new)).unwrap_or_default();
            let (next_at, offset_seconds) = find_next_time_and_offset();
            self.jobs.push(JobChange {
                job: job.clone(),
                change,
                schedule,
                next_at,
                offset_seconds,
                fields,
            });
        }
    }
}
