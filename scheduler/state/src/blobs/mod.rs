//! Decides which blobs the servers store.
//!
//! A blob exists while it has a reference, of which there are two kinds:
//!
//! - An upload, from [`BlobCommand::Reserve`] until its attempt has closed. It is committed before any server writes the file, and
//!   only an open attempt accepts a report. No file is therefore deleted between its upload and the report that names it.
//! - A launch, from the report that names the blob until the launch is evicted. A launch is never evicted while it has an open run,
//!   so a rerun needs no reference of its own. A backfill of selected tasks is another launch, and references the outputs it retains.

mod team_blobs;

use imbl::OrdMap;
use minicbor::{Decode, Encode};
use stagger_engine::{Engine, EngineCommand, RetainedTaskState};
use stagger_model::blob::{BlobId, BlobKey, MAX_CLUSTER_BLOB_BYTES, MAX_TEAM_BLOB_BYTES};
use stagger_model::work::{AttemptKey, AttemptReport};
use stagger_model::{LaunchName, TaskOutput, Team, Timestamp, format};

use crate::StateCommand;
use team_blobs::TeamBlobs;

/// Bounds the work of one log entry, as for the jobs of a large change.
const MAX_EXPIRED_LAUNCHES_PER_COMMAND: usize = 5_000;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum BlobCommand {
    /// Starts an upload of the attempt, unless the blobs of open runs leave no space for it.
    #[n(0)]
    Reserve(#[n(0)] AttemptKey, #[n(1)] BlobId),
    /// The reserved blob is on a majority of servers.
    #[n(1)]
    Confirm(#[n(0)] AttemptKey, #[n(1)] BlobId),
    /// History before this time has expired, so no rerun can read a blob that was last named before it.
    #[n(2)]
    Expire(#[n(0)] Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum UploadPhase {
    #[n(0)]
    Reserved,
    #[n(1)]
    Confirmed,
}

/// The blobs of all teams. A clone shares memory with the original.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct BlobCatalog {
    /// Only teams that have a blob have an entry.
    #[cbor(n(0), with = "format::foreign")]
    teams: OrdMap<Team, TeamBlobs>,
    #[cbor(n(1), with = "format::foreign")]
    uploads: OrdMap<(AttemptKey, BlobId), (Team, UploadPhase)>,
}

impl BlobCatalog {
    /// Returns whether a server must retain its file of `key`, which may still be uploading.
    pub fn is_referenced(&self, key: &BlobKey) -> bool {
        self.teams.get(&key.team).is_some_and(|blobs| blobs.is_referenced(key.id))
    }

    /// Returns whether `key` has reached a majority of servers, and has not been evicted.
    pub fn is_stored(&self, key: &BlobKey) -> bool {
        self.teams.get(&key.team).is_some_and(|blobs| blobs.is_stored(key.id))
    }

    pub fn iter_stored_keys(&self) -> impl Iterator<Item = BlobKey> {
        self.teams.iter().flat_map(|(team, blobs)| {
            blobs.iter_stored_ids().map(|id| BlobKey { team: team.clone(), id })
        })
    }

    pub fn get_upload_phase(&self, attempt: AttemptKey, id: BlobId) -> Option<UploadPhase> {
        self.uploads.get(&(attempt, id)).map(|&(_, phase)| phase)
    }

    /// Iterates over the bytes that count towards each team's limit.
    pub fn iter_team_bytes(&self) -> impl Iterator<Item = (&Team, u64)> {
        self.teams.iter().map(|(team, blobs)| (team, blobs.get_charged_bytes()))
    }

    /// Returns whether [`BlobCommand::Expire`] with `before` would evict a launch.
    pub fn has_expired_blobs(&self, engine: &Engine, before: Timestamp) -> bool {
        self.teams.values().any(|blobs| blobs.iter_closed_launches(engine, before).next().is_some())
    }

    pub(crate) fn apply_command(&mut self, engine: &Engine, command: BlobCommand) {
        match command {
            BlobCommand::Reserve(attempt, id) => self.reserve_upload(engine, attempt, id),
            BlobCommand::Confirm(attempt, id) => {
                if let Some((team, phase)) = self.uploads.get_mut(&(attempt, id)) {
                    *phase = UploadPhase::Confirmed;
                    let team = team.clone();
                    self.update_team(&team, |blobs| blobs.mark_stored(id));
                }
            }
            BlobCommand::Expire(before) => {
                let teams = self.teams.clone();
                let launches =
                    teams.values().flat_map(|blobs| blobs.iter_closed_launches(engine, before));
                for launch in launches.take(MAX_EXPIRED_LAUNCHES_PER_COMMAND) {
                    self.update_team(&Team::from_job(&launch.job), |blobs| {
                        blobs.remove_launch(launch)
                    });
                }
            }
        }
    }

    fn update_team(&mut self, team: &Team, update: impl FnOnce(&mut TeamBlobs)) {
        let blobs = self.teams.entry(team.clone()).or_default();
        update(blobs);
        if blobs.get_charged_bytes() == 0 {
            self.teams.remove(team);
        }
    }

    fn reserve_upload(&mut self, engine: &Engine, attempt: AttemptKey, id: BlobId) {
        let Some(launch) = engine.find_attempt_launch(attempt) else { return };
        if id.get_byte_count() > BlobId::MAX_BYTES || self.uploads.contains_key(&(attempt, id)) {
            return;
        }
        let team = Team::from_job(&launch.job);
        // The upload is added to a copy, so that a rejected upload evicts nothing.
        let mut catalog = self.clone();
        catalog.uploads.insert((attempt, id), (team.clone(), UploadPhase::Reserved));
        catalog.update_team(&team, |blobs| blobs.add_reference(id));
        if catalog.enforce_limits(engine, &team) {
            *self = catalog;
        }
    }

    /// Evicts closed launches until `team` and the cluster are within their limits, and returns whether they are.
    fn enforce_limits(&mut self, engine: &Engine, team: &Team) -> bool {
        if self.get_team_excess(team) == 0 && self.get_cluster_excess() == 0 {
            return true;
        }
        self.release_closed_uploads(engine);
        if self.evict_bytes(engine, team, self.get_team_excess(team)) > 0 {
            return false;
        }
        let mut teams =
            Vec::from_iter(self.iter_team_bytes().map(|(team, bytes)| (bytes, team.clone())));
        teams.sort();
        // The team with the most bytes loses its blobs first.
        let remaining_bytes =
            teams.iter().rev().fold(self.get_cluster_excess(), |excess_bytes, (_, team)| {
                self.evict_bytes(engine, team, excess_bytes)
            });
        remaining_bytes == 0
    }

    fn get_team_excess(&self, team: &Team) -> u64 {
        let team_bytes = self.teams.get(team).map_or(0, TeamBlobs::get_charged_bytes);
        team_bytes.saturating_sub(MAX_TEAM_BLOB_BYTES)
    }

    fn get_cluster_excess(&self) -> u64 {
        let total_bytes: u64 = self.iter_team_bytes().map(|(_, bytes)| bytes).sum();
        total_bytes.saturating_sub(MAX_CLUSTER_BLOB_BYTES)
    }

    /// Evicts the oldest closed launches of `team` until `byte_count` is freed. Returns the bytes that could not be freed.
    fn evict_bytes(&mut self, engine: &Engine, team: &Team, byte_count: u64) -> u64 {
        let Some(original) = self.teams.get(team).filter(|_| byte_count > 0).cloned() else {
            return byte_count;
        };
        let mut remaining_bytes = byte_count;
        self.update_team(team, |blobs| {
            let mut launches = original.iter_closed_launches(engine, Timestamp::MAX);
            while remaining_bytes > 0
                && let Some(launch) = launches.next()
            {
                blobs.remove_launch(launch);
                let freed_bytes = original.get_charged_bytes() - blobs.get_charged_bytes();
                remaining_bytes = byte_count.saturating_sub(freed_bytes);
            }
        });
        remaining_bytes
    }

    /// Releases the uploads of the attempts that have closed. A blob that a report has named remains with its launch.
    pub(crate) fn release_closed_uploads(&mut self, engine: &Engine) {
        for ((attempt, id), (team, _)) in self.uploads.clone() {
            if engine.find_attempt_launch(attempt).is_none() {
                self.uploads.remove(&(attempt, id));
                self.update_team(&team, |blobs| blobs.remove_reference(id));
            }
        }
    }

    /// Gives the launch of `report` a reference to each blob that `report` names. Call it before the engine closes the attempt.
    pub(crate) fn retain_named_blobs(&mut self, engine: &Engine, report: &AttemptReport) {
        for id in report.list_blob_ids() {
            let Some(launch) = engine.find_attempt_launch(report.id.key) else { return };
            if let Some((team, _)) = self.uploads.get(&(report.id.key, id)).cloned() {
                let now = engine.get_entry_time().wall;
                self.update_team(&team, |blobs| blobs.add_launch_reference(id, launch, now));
            }
        }
    }

    /// Gives the open run `launch` a reference to each stored blob that `tasks` retain from another launch of its job.
    pub(crate) fn retain_inherited_blobs<'a>(
        &mut self,
        engine: &Engine,
        launch: &LaunchName,
        tasks: impl Iterator<Item = &'a RetainedTaskState>,
    ) {
        let (team, now) = (Team::from_job(&launch.job), engine.get_entry_time().wall);
        let ids = tasks.flat_map(|task| task.outputs.values()).filter_map(TaskOutput::get_blob_id);
        self.update_team(&team, |blobs| {
            for id in ids {
                if blobs.is_stored(id) {
                    blobs.add_launch_reference(id, launch, now);
                }
            }
        });
        self.enforce_limits(engine, &team);
    }

    /// Fails each report in `commands` that names a blob without a confirmed upload, as after a restore of an earlier snapshot.
    /// The leader calls it, so that no committed entry names such a blob.
    pub(crate) fn validate_reports(&self, commands: &mut [StateCommand]) {
        for command in commands {
            let StateCommand::Engine(EngineCommand::Report(_, report)) = command else { continue };
            let attempt = report.id.key;
            let is_confirmed =
                |id| self.get_upload_phase(attempt, id) == Some(UploadPhase::Confirmed);
            if !report.list_blob_ids().all(is_confirmed) {
                let message = "the servers have no record of the output's upload, as after a restore: rerun the task";
                report.output = Some(Err(message.into()));
            }
        }
    }
}
