use std::sync::Arc;

use minicbor::{Decode, Encode};
use stagger_model::{Diagnosis, JobName, PoolName, Remedy, Team, format};

use super::AffectedRuns;
use super::edits::definition_memory::DefinitionLimit;
use super::tokens::MAX_TOKENS;

/// The reason that a change was rejected.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Encode, Decode)]
pub enum CommandError {
    #[error("{}", diagnose_missing_job(.0))]
    #[n(0)]
    NoSuchJob(#[n(0)] JobName),
    #[error("{}", diagnose_missing_pool(.0))]
    #[n(1)]
    NoSuchPool(#[n(0)] PoolName),
    #[error("job {0} has no parameter `{1}`: declare the parameter under `params`")]
    #[n(2)]
    NoSuchParam(#[n(0)] JobName, #[n(1)] String),
    #[error("cannot launch {0}: {1}")]
    #[n(55)]
    InvalidParam(#[n(0)] JobName, #[n(1)] stagger_model::ParamError),
    #[error(
        "cannot change parameter `{param}` of job {job}: backfill {number} has remaining times, for which the new declaration would reject or alter its value; apply again when the backfill has finished, or cancel it first"
    )]
    #[n(56)]
    BackfillUsesParam {
        #[n(0)]
        job: JobName,
        #[n(1)]
        param: String,
        #[n(2)]
        number: u64,
    },
    #[error(
        "cannot start backfill: the team has reached its share of the cluster's limits of {} active backfills and {} MiB of pending times; wait for a backfill to finish, or cancel a backfill",
        super::backfill::MAX_ACTIVE_BACKFILLS,
        super::backfill::MAX_PENDING_BYTES >> 20
    )]
    #[n(3)]
    TooManyBackfills,
    #[error("{}", diagnose_running_job(.0))]
    #[n(4)]
    StillRunning(#[n(0)] JobName),
    #[error(
        "cannot trigger {0}: its queue is at max_backlog ({1}); wait for queued runs to start, or increase max_backlog"
    )]
    #[n(5)]
    BacklogFull(#[n(0)] JobName, #[n(1)] u32),
    #[error(
        "cannot trigger the job: the outbox of unpublished launches is full ({} launches); check that NATS is reachable",
        super::outbox::MAX_PENDING_LAUNCHES
    )]
    #[n(6)]
    OutboxFull,
    #[error("revision conflict: the jobs were modified concurrently; retry the request")]
    #[n(7)]
    Conflict,
    #[error(
        "cannot apply edits: the cluster limit is {} jobs and {} pools",
        super::MAX_JOBS,
        super::MAX_POOLS
    )]
    #[n(8)]
    TooManyJobsOrPools,
    #[error(
        "cannot create token: the limit of {MAX_TOKENS} tokens is reached; revoke unused tokens"
    )]
    #[n(9)]
    TooManyTokens,
    #[error("token {0} already exists: revoke the existing token, or choose another name")]
    #[n(10)]
    TokenExists(#[cbor(n(0), with = "format::foreign")] Arc<str>),
    #[error("token {0} not found: list tokens with `stagger token list`")]
    #[n(11)]
    NoSuchToken(#[cbor(n(0), with = "format::foreign")] Arc<str>),
    #[error("{0}")]
    #[n(12)]
    LaunchBlocked(#[n(0)] crate::LaunchBlockReason),
    #[error(transparent)]
    #[n(13)]
    Engine(
        #[from]
        #[n(0)]
        stagger_engine::EngineError,
    ),
    #[error(
        "the request uses a command or a job key of format version {required_version}, but the cluster version is {cluster_version}: upgrade every server, and check their versions with `stagger status`"
    )]
    #[n(14)]
    ClusterVersionTooLow {
        #[n(0)]
        required_version: u8,
        #[n(1)]
        cluster_version: u8,
    },
    #[error(
        "cannot remove pool {0}: it is paused, and removing it would release {1}; use `stagger resume --pool {0}` or `stagger cancel` first, or keep the pool until the runs have finished"
    )]
    #[n(15)]
    PoolHoldsRuns(#[n(0)] PoolName, #[n(1)] AffectedRuns),
    #[error(
        "cannot remove job {0} or shorten its schedule: {1} would wait for it indefinitely; apply again when the wait has ended, or use `stagger cancel` first"
    )]
    #[n(16)]
    JobIsAwaited(#[n(0)] JobName, #[n(1)] AffectedRuns),
    #[error(
        "the open runs of team {0} would exceed its share of the cluster's {limit} MiB for open runs: wait for runs to finish, cancel queued runs, or request fewer runs",
        limit = stagger_engine::MAX_OPEN_RUN_BYTES >> 20
    )]
    #[n(17)]
    RunMemoryLimit(#[n(0)] Team),
    #[error(
        "the {} of team {team} would use {} MiB, which exceeds its share of {} MiB while all teams use {} of the cluster's {} MiB for them: remove unused jobs, or move large scripts and data to files on the workers",
        limit.get_subject(),
        team_bytes.div_ceil(1 << 20),
        limit.compute_team_limit(*total_bytes) >> 20,
        total_bytes.div_ceil(1 << 20),
        limit.get_capacity_bytes() >> 20
    )]
    #[n(18)]
    TeamDefinitionLimit {
        #[n(0)]
        limit: DefinitionLimit,
        #[n(1)]
        team: Team,
        #[n(2)]
        team_bytes: u64,
        #[n(3)]
        total_bytes: u64,
    },
    #[error(
        "the {} of all teams would use {} MiB, which exceeds the cluster's {} MiB for them: remove unused jobs, or move large scripts and data to files on the workers",
        limit.get_subject(),
        total_bytes.div_ceil(1 << 20),
        limit.get_capacity_bytes() >> 20
    )]
    #[n(19)]
    ClusterDefinitionLimit {
        #[n(0)]
        limit: DefinitionLimit,
        #[n(1)]
        total_bytes: u64,
    },
    #[error(
        "cannot apply edits: other large applies are in progress, and all except the largest may use {} MiB; retry in a minute",
        super::edits::definition_memory::MAX_CONCURRENT_STAGED_BYTES >> 20
    )]
    #[n(20)]
    TooManyStagedEdits,
    #[error("team {0} has no jobs: check the spelling of its name")]
    #[n(50)]
    NoSuchTeam(#[n(0)] Team),
    #[error(
        "the team has reached its limit of {} mutes: remove a mute, and mute the team or a pool instead of its jobs",
        stagger_model::Mute::MAX_COUNT_PER_TEAM
    )]
    #[n(51)]
    TooManyMutes,
    #[error("cannot cancel backfill {0}: it has already finished")]
    #[n(21)]
    BackfillFinished(#[n(0)] u64),
}

impl CommandError {
    /// Returns `None` if the message names no command or flag, or if only the CLI can cause the error.
    pub fn diagnose_error(&self) -> Option<Diagnosis> {
        match self {
            Self::NoSuchJob(job) => Some(diagnose_missing_job(job)),
            Self::NoSuchPool(pool) => Some(diagnose_missing_pool(pool)),
            Self::StillRunning(job) => Some(diagnose_running_job(job)),
            Self::LaunchBlocked(reason) => Some(reason.diagnose_block()),
            Self::Engine(error) => Some(error.diagnose_error()),
            _ => None,
        }
    }
}

fn diagnose_missing_job(job: &JobName) -> Diagnosis {
    Diagnosis::new(format!("job {job} not found"), Remedy::ListJobs)
}

fn diagnose_missing_pool(pool: &PoolName) -> Diagnosis {
    Diagnosis::new(format!("pool {pool} not found"), Remedy::ListPools)
}

fn diagnose_running_job(job: &JobName) -> Diagnosis {
    Diagnosis::new(
        format!("cannot trigger {job}: the job has `overlap: skip` and is still running"),
        Remedy::WaitOrCancel { job: Some(job.clone()) },
    )
}
