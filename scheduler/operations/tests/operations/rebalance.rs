use std::assert_matches;
use std::time::Duration;

use expect_test::expect;
use stagger_operations::{
    ForecastInput, OperationError, PlanEffect, RebalanceMode, RebalanceRequest, RebalanceResponse,
    plan_rebalance,
};
use stagger_state::CommandError;

use crate::cluster::{ClusterFixture, HOURLY_JOB, PlanResult, assert_error};

/// The hashed offsets of the 40 jobs of team `a` collide. The only job of team `b` is scheduled at another time.
fn create_cluster() -> ClusterFixture {
    let format_job = |index| format!("  a.j{index}: {{ schedule: '0 1 * * *', spread: 40m }}\n");
    let jobs: String = (0..40).map(format_job).collect();
    ClusterFixture::new(&format!("jobs:\n{jobs}  b.x: {{ schedule: '0 5 * * *', spread: 40m }}"))
}

fn plan_rebalance_request(
    cluster: &ClusterFixture,
    request: RebalanceRequest,
) -> PlanResult<RebalanceResponse> {
    let (state, history) = (cluster.get_state(), cluster.take_snapshot());
    plan_rebalance(state, &history, &request, request.team.as_ref(), cluster.now)
}

fn build_rebalance_request(mode: RebalanceMode) -> RebalanceRequest {
    RebalanceRequest { mode: Some(mode), ..RebalanceRequest::default() }
}

#[test]
fn lowers_peak_and_reverts_moves() {
    for revert_mode in [RebalanceMode::Undo, RebalanceMode::Reset] {
        let mut cluster = create_cluster();
        let balance =
            cluster.commit_plan(plan_rebalance_request(&cluster, RebalanceRequest::default()));
        assert!(balance.after.launches.peak < balance.before.launches.peak);
        let revert = cluster
            .commit_plan(plan_rebalance_request(&cluster, build_rebalance_request(revert_mode)));
        assert_eq!(revert.before.launches.peak, balance.after.launches.peak);
        assert_eq!(revert.after.launches.peak, balance.before.launches.peak);
    }
}

#[test]
fn lists_only_moves_of_team_in_dry_run() {
    for (team, has_moves) in [("a", true), ("b", false)] {
        let request = RebalanceRequest { mode: None, team: team.parse().ok(), dry_run: true };
        let plan = plan_rebalance_request(&create_cluster(), request).unwrap();
        assert_matches!(plan.effect, PlanEffect::None);
        assert_eq!(!plan.response.moves.is_empty(), has_moves, "team {team}");
    }
}

#[test]
fn conflicts_only_with_concurrent_apply_of_moved_team() {
    for (team, expected) in [("a", Err(CommandError::Conflict)), ("c", Ok(()))] {
        let mut cluster = create_cluster();
        let plan = plan_rebalance_request(&cluster, RebalanceRequest::default()).unwrap();
        cluster.apply_file(&format!("jobs: {{ {team}.new: {{ run: work }} }}"));
        assert_eq!(cluster.commit_effect(plan.effect).map(drop), expected);
    }
}

#[test]
fn estimates_durations_from_recent_successful_attempts() {
    let mut cluster =
        ClusterFixture::new("jobs: { a: { schedule: '0 * * * *', run: work, for_each: 3 } }");
    cluster.simulate_hour("01", &[]);
    cluster.simulate_hour("02", &[]);
    cluster.simulate_hour("03", &["@"]);
    let read_estimates = |now| {
        let input = ForecastInput::from_state(cluster.get_state().clone(), None, now);
        format!(
            "{:?}",
            input.with_history(&cluster.take_snapshot(), now).unwrap().duration_estimates
        )
    };
    expect![[r#"DurationEstimates({JobName("a"): [DurationEstimate { job: JobName("a"), task: TaskName("main"), seconds: 1.0, items: 3 }]})"#]].assert_eq(&read_estimates(cluster.now));
    expect!["DurationEstimates({})"]
        .assert_eq(&read_estimates(cluster.now + Duration::from_hours(35 * 24)));
}

#[test]
fn reports_forecast_limit_as_invalid_input() {
    let cluster = ClusterFixture::new(HOURLY_JOB);
    let input = ForecastInput::from_state(cluster.get_state().clone(), None, cluster.now);
    let result = input.as_forecast().count_launches_by_minute(0);
    assert_error(
        result.map_err(OperationError::from),
        expect!["InvalidInput: the forecast's `days` is 0, but must be from 1 to 92"],
    );
}
