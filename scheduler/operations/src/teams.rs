//! Determines which teams exist. A team is never declared, so only the names that other definitions use can reveal a misspelling.

use std::collections::BTreeSet;

use stagger_model::{Grant, Team};
use stagger_state::{DefinitionEdit, ReplicatedState};
use stagger_timetable::TimetableEdit;

/// Lists the teams that have a job, a pool or a token in `state`, or get a job or a pool from `edits`. It visits every job.
pub(crate) fn list_existing_teams<'a>(
    state: &'a ReplicatedState,
    edits: &'a [DefinitionEdit],
) -> BTreeSet<&'a str> {
    let edited_teams = edits.iter().filter_map(|edit| match edit {
        DefinitionEdit::Job(TimetableEdit::Put { name, .. }) => Some(name.get_team()),
        DefinitionEdit::PutPool(_, spec, _) => Some(spec.team.as_str()),
        _ => None,
    });
    let token_teams = state.tokens.values().flat_map(|(grant, _)| {
        let other_teams = grant.other_grants.iter().map(|team_role| &team_role.team);
        other_teams.chain([&grant.team]).flatten().map(Team::as_str)
    });
    let mut teams = BTreeSet::new();
    // Unlike `collect`, `extend` does not buffer one element for each job.
    teams.extend(state.timetable.iter_names().map(|job| job.get_team()));
    teams.extend(state.engine.list_pools().map(|(_, spec, _)| spec.team.as_str()));
    teams.extend(edited_teams.chain(token_teams));
    teams
}

/// Returns those of `teams` that have no job, pool or token in `state`.
pub fn list_unknown_teams<'a>(
    state: &ReplicatedState,
    mut teams: BTreeSet<&'a Team>,
) -> BTreeSet<&'a Team> {
    if !teams.is_empty() {
        let existing_teams = list_existing_teams(state, &[]);
        teams.retain(|team| !existing_teams.contains(team.as_str()));
    }
    teams
}

/// Returns a warning for each role of `grant` whose team does not exist in `state`.
pub fn list_grant_warnings(state: &ReplicatedState, grant: &Grant) -> Vec<String> {
    let teams = list_existing_teams(state, &[]);
    let unknown_roles = grant.iter_team_roles().filter(|team_role| {
        team_role.team.as_ref().is_some_and(|team| !teams.contains(team.as_str()))
    });
    unknown_roles
        .map(|team_role| format!(
            "the grant {team_role} names a team that has no job, pool or other token: if the name is misspelled, revoke this token and create it again"
        ))
        .collect()
}
