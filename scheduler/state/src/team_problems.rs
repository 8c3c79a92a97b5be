//! Derives from the state the problems that affect one team.

use stagger_engine::MAX_OPEN_RUN_BYTES;
use stagger_model::{Problem, ProblemKind};

use super::ReplicatedState;

impl ReplicatedState {
    pub fn list_team_problems(&self) -> Vec<(ProblemKind, Problem)> {
        let teams_near_limit = self.engine.get_memory_usage().list_teams_near_limit();
        let memory_problems = teams_near_limit.map(|(team, team_bytes)| {
            let description = format!(
                "the open runs of team {team} use {} MiB, near its share of the cluster's {} MiB, above which its launches are skipped: start workers, or cancel queued runs",
                team_bytes >> 20,
                MAX_OPEN_RUN_BYTES >> 20
            );
            (ProblemKind::OpenRunLimitReached, team, description)
        });
        let breaker_problems = self.engine.list_tripped_teams().map(|(pool, team)| {
            let description = format!(
                "the breaker of pool {pool} is open for team {team}, because several of the team's jobs are failing: fix those jobs, or pause them and `stagger cancel` their queued runs"
            );
            (ProblemKind::TeamBreakerOpen, team, description)
        });
        let teams_near_definition_limit = self.list_teams_near_definition_limit();
        let definition_problems = teams_near_definition_limit.iter().map(|(limit, team, team_bytes)| {
            let description = format!(
                "the {} of team {team} use {} MiB, near its share of the cluster's {} MiB, above which its applies are rejected: remove unused jobs, or move large scripts and data to files on the workers",
                limit.get_subject(),
                team_bytes >> 20,
                limit.get_capacity_bytes() >> 20
            );
            (ProblemKind::DefinitionLimitReached, team, description)
        });
        let problems = memory_problems.chain(definition_problems).chain(breaker_problems);
        problems
            .map(|(kind, team, description)| {
                (kind, Problem { description, team: Some(team.clone()) })
            })
            .collect()
    }
}
