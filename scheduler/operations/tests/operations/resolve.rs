use expect_test::expect;
use stagger_engine::OperatorVerdict;
use stagger_operations::{
    ResolveRequest, explain_resolve_mismatch, list_unresolved_outcomes, plan_resolve,
};

use crate::cluster::{ClusterFixture, assert_error, parse_launch};

/// The outcomes of the first attempts of `a@01` are unknown.
fn create_cluster(tasks: &str) -> ClusterFixture {
    let mut cluster =
        ClusterFixture::new(&format!("jobs: {{ a: {{ schedule: '0 * * * *', tasks: {tasks} }} }}"));
    cluster.advance_clock("01");
    cluster.simulate_lost_attempts();
    cluster
}

fn create_request(verdict: OperatorVerdict, item: Option<&str>) -> ResolveRequest {
    ResolveRequest { verdict, task: item.and("load".parse().ok()), item: item.map(Into::into) }
}

#[test]
fn resolves_only_named_item() {
    let mut cluster = create_cluster("{ load: { run: work, for_each: [x, y] } }");
    let (launch, request) =
        (parse_launch("a@01"), create_request(OperatorVerdict::Succeeded, Some("x")));
    cluster.commit_request(plan_resolve(cluster.get_state(), &launch, &request).unwrap()).unwrap();
    let outcomes = list_unresolved_outcomes(cluster.get_state(), &launch).outcomes.into_iter();
    assert_eq!(Vec::from_iter(outcomes.filter_map(|outcome| outcome.item)), ["y"]);
}

#[test]
fn rejects_success_of_task_whose_items_are_lost() {
    let mut cluster =
        create_cluster("{ list: { run: work }, load: { run: work, for_each: list.file } }");
    let plan_verdict = |verdict| {
        plan_resolve(cluster.get_state(), &parse_launch("a@01"), &create_request(verdict, None))
    };
    assert_error(
        plan_verdict(OperatorVerdict::Succeeded),
        expect![
            "Conflict: the output of task list was lost, and task load reads that output in its `for_each` or `if`: resolve list with --rerun or --failed"
        ],
    );
    let request = plan_verdict(OperatorVerdict::Rerun).unwrap();
    cluster.commit_request(request).unwrap();
    assert_eq!(cluster.run_tasks(&[]), "a@01/list'");
}

#[test]
fn lists_unknown_outcomes_if_scope_matches_none() {
    let cluster = create_cluster("{ load: { run: work, for_each: 12 } }");
    let explain_mismatch = |launch, item| {
        let request = create_request(OperatorVerdict::Failed, item);
        explain_resolve_mismatch(cluster.get_state(), &parse_launch(launch), &request)
            .map_or(Ok(()), Err)
    };
    assert_error(
        explain_mismatch("a@01", Some("x")),
        expect![
            "Conflict: a@01 has no unknown outcome for load[x]. Unknown outcomes: load[0], load[1], load[2], load[3], load[4], load[5], load[6], load[7], load[8], load[9], and 2 more"
        ],
    );
    assert_error(
        explain_mismatch("a@02", Some("x")),
        expect!["Conflict: a@02 has no unknown outcome for load[x]. Unknown outcomes: none"],
    );
    assert!(explain_mismatch("a@02", None).is_ok());
}
