//! Lists the teams that have jobs.

use std::collections::BTreeMap;

use axum::extract::State;
use stagger_api::{NameColumn, SearchParams, TeamSummary};
use stagger_model::{JobName, SearchTerms, Team, TeamScope};

use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::lookup::LookupCostClass;
use crate::paging::{PagedQueryParams, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

pub(super) async fn list_teams(
    caller: ReadCaller,
    State(app): State<AppState>,
    PagedQueryParams(params, page): PagedQueryParams<SearchParams, NameColumn>,
) -> Result<EncodedJson<Vec<TeamSummary>>, ApiError> {
    let (scope, search) = (caller.get_scope(), SearchTerms::parse_terms(&params.search)?);
    let class = LookupCostClass::from_row_limit(page.limit.unwrap_or(usize::MAX));
    let tenant = caller.get_tenant();
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |state, _| {
        let mut teams = count_jobs_by_team(state.timetable.iter_names(), &scope);
        teams.retain(|row| search.matches_name(row.team.as_str()));
        let total_count = teams.len();
        let teams = select_page(teams, &page, |left, right| left.team.cmp(&right.team));
        Ok(EncodedJson::from_rows(teams).with_total_count(total_count))
    });
    lookup.await
}

/// `jobs` is sorted, so most of a team's names are consecutive, and only the first name of each sequence needs a map lookup.
fn count_jobs_by_team<'a>(
    jobs: impl Iterator<Item = &'a JobName>,
    scope: &TeamScope,
) -> Vec<TeamSummary> {
    let (mut teams, mut jobs) = (BTreeMap::new(), jobs.peekable());
    while let Some(job) = jobs.next() {
        let (team, mut job_count) = (job.get_team(), 1);
        while jobs.next_if(|next| next.get_team() == team).is_some() {
            job_count += 1;
        }
        if scope.contains_job(job) {
            let create_summary = || TeamSummary { team: Team::from_job(job), jobs: 0 };
            teams.entry(team).or_insert_with(create_summary).jobs += job_count;
        }
    }
    teams.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_jobs_of_default_team_that_are_not_consecutive() {
        let jobs = ["a", "b.x", "b.y", "c", "d", "e.x"].map(|job| job.parse::<JobName>().unwrap());
        let teams = count_jobs_by_team(jobs.iter(), &TeamScope::All);
        let counts = Vec::from_iter(teams.iter().map(|row| (row.team.as_str(), row.jobs)));
        assert_eq!(counts, [("b", 2), (Team::default().as_str(), 3), ("e", 1)]);
    }
}
