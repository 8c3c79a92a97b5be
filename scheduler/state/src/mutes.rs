//! Stores the mutes until they expire.

use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};
use stagger_model::{Alert, HistoryEvent, Mute, MuteTarget, Timestamp, format, format_duration};

use super::audit::{create_audit_event, create_detailed_audit_event};
use super::{ChangeOutcome, CommandError, ReplicatedState};

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct MuteRequest {
    #[n(0)]
    pub target: MuteTarget,
    #[n(1)]
    pub duration: Duration,
    #[n(2)]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct MuteStore {
    #[cbor(n(0), with = "format::foreign")]
    by_target: OrdMap<MuteTarget, Mute>,
    #[cbor(n(1), with = "format::foreign")]
    by_expiry: OrdSet<(Timestamp, MuteTarget)>,
}

impl MuteStore {
    pub fn list_mutes(&self) -> impl Iterator<Item = &Mute> {
        self.by_target.values()
    }

    pub(super) fn is_alert_muted(&self, alert: &Alert) -> bool {
        !self.by_target.is_empty()
            && MuteTarget::list_for_alert(alert).any(|target| self.by_target.contains_key(&target))
    }

    pub(super) fn get_next_expiry(&self) -> Option<Timestamp> {
        self.by_expiry.get_min().map(|&(at, _)| at)
    }

    pub(super) fn remove_expired_mutes(&mut self, now: Timestamp) {
        while self.get_next_expiry().is_some_and(|at| at <= now)
            && let Some((_, target)) = self.by_expiry.remove_min()
        {
            self.by_target.remove(&target);
        }
    }

    fn remove_mute(&mut self, target: &MuteTarget) -> bool {
        let Some(mute) = self.by_target.remove(target) else { return false };
        self.by_expiry.remove(&(mute.expires_at, mute.target));
        true
    }
}

impl ReplicatedState {
    /// Adds a mute, or replaces the one with the same target.
    pub(super) fn add_mute(
        &mut self,
        at: Timestamp,
        actor: &Arc<str>,
        MuteRequest { target, duration, note }: MuteRequest,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<(), CommandError> {
        self.validate_mute_target(&target)?;
        let team_name = target.get_team_name();
        let other_mutes = (self.mutes.by_target.keys())
            .filter(|other| other.get_team_name() == team_name && **other != target);
        if other_mutes.count() >= Mute::MAX_COUNT_PER_TEAM {
            return Err(CommandError::TooManyMutes);
        }
        let duration = duration.min(Mute::MAX_DURATION);
        let detail = format!("for {}", format_duration(duration));
        let (name, team) = (target.to_string(), target.get_team());
        events.push(create_detailed_audit_event(
            at,
            actor,
            "mute",
            name,
            detail,
            note.as_deref(),
            team,
        ));
        let (expires_at, muted_by) = (at + duration, actor.clone());
        self.mutes.remove_mute(&target);
        self.mutes.by_expiry.insert((expires_at, target.clone()));
        self.mutes
            .by_target
            .insert(target.clone(), Mute { target, muted_at: at, expires_at, muted_by, note });
        Ok(())
    }

    pub(super) fn remove_mute(
        &mut self,
        at: Timestamp,
        actor: &str,
        target: &MuteTarget,
        events: &mut Vec<HistoryEvent>,
    ) -> ChangeOutcome {
        let was_muted = self.mutes.remove_mute(target);
        events.extend(
            was_muted.then(|| create_audit_event(at, actor, "unmute", target, target.get_team())),
        );
        ChangeOutcome::Changed(was_muted.into())
    }

    /// A misspelled name would mute nothing.
    fn validate_mute_target(&self, target: &MuteTarget) -> Result<(), CommandError> {
        match target {
            MuteTarget::Job(job) if self.timetable.get_job(job).is_none() => {
                Err(CommandError::NoSuchJob(job.clone()))
            }
            MuteTarget::Pool(pool, _) if self.engine.get_pool_spec(pool).is_none() => {
                Err(CommandError::NoSuchPool(pool.clone()))
            }
            MuteTarget::Team(team) | MuteTarget::Pool(_, Some(team))
                if !self.timetable.iter_names().any(|job| job.is_in_team(Some(team))) =>
            {
                Err(CommandError::NoSuchTeam(team.clone()))
            }
            _ => Ok(()),
        }
    }
}
