use expect_test::expect;
use stagger_model::MessageTrigger;
use stagger_state::MessageRoutes;

use crate::cluster::{ClusterFixture, assert_error, create_apply_request};

fn format_job_file(job: &str, on_message: &str) -> String {
    format!("jobs: {{ {job}: {{ on_message: {on_message} }} }}")
}

fn is_accepted(cluster: &ClusterFixture, job: &str, on_message: &str) -> bool {
    cluster.plan_apply(&create_apply_request(&format_job_file(job, on_message))).is_ok()
}

#[test]
fn rejects_subject_that_overlaps_subject_of_another_team() {
    let cluster = ClusterFixture::new(&format_job_file("b.pay", "pay.salary"));
    let job_file = format_job_file("a.all", "{ subject: pay.*, signed: false }");
    assert_error(
        cluster.plan_apply(&create_apply_request(&job_file)),
        expect![
            "Forbidden: nothing was changed: the `on_message` subject pay.* of job a.all overlaps a subject of another team. Use a subject that starts with `a.`, or set `shared: true` in both teams' jobs"
        ],
    );
    assert!(!is_accepted(&cluster, "a.all", "pay.salary"));
    assert!(!is_accepted(&cluster, "a.all", "{ subject: pay.salary, shared: true }"));
    assert!(is_accepted(&cluster, "a.all", "pay.bonus"));
    assert!(is_accepted(&cluster, "b.all", "pay.*"));
}

#[test]
fn accepts_overlap_only_if_both_jobs_are_shared() {
    let cluster = ClusterFixture::new(&format_job_file("b.pay", "{ subject: in.x, shared: true }"));
    assert!(is_accepted(&cluster, "a.all", "{ subject: in.*, shared: true }"));
    assert!(!is_accepted(&cluster, "a.all", "in.*"));
}

#[test]
fn moves_subject_to_another_team_in_one_apply() {
    let mut cluster = ClusterFixture::new(&format_job_file("b.pay", "in.x"));
    cluster.apply_file("jobs: { b.pay: , a.pay: { on_message: in.x } }");
    assert!(!is_accepted(&cluster, "b.pay", "in.x"));
}

#[test]
fn gives_precedence_to_team_that_subject_names() {
    let mut cluster = ClusterFixture::new(&format_job_file("a.early", "pay.salary"));
    cluster.apply_file(&format_job_file("pay.all", "pay.*"));
    let routes = MessageRoutes::new(&cluster.get_state().message_listeners);
    let listeners = routes.find_listeners("pay.salary").unwrap();
    assert_eq!(Vec::from_iter(listeners.iter().map(|listener| listener.job.as_str())), ["pay.all"]);
    // The stored overlap does not block an edit of another key.
    assert!(is_accepted(&cluster, "a.early", "pay.salary, run: work"));
}

#[test]
fn rejects_subject_that_names_existing_team_unless_that_team_shares_it() {
    let mut cluster = ClusterFixture::new("jobs: { pay.run: }");
    assert_error(
        cluster.plan_apply(&create_apply_request(&format_job_file("a.all", "pay.*"))),
        expect![
            "Forbidden: nothing was changed: the `on_message` subject pay.* of job a.all starts with the name of team pay. Use a subject that starts with `a.`, or set `shared: true` in this job and in a job of team pay whose subject covers pay.*"
        ],
    );
    assert!(!is_accepted(&cluster, "a.all", "{ subject: pay.public.eu, shared: true }"));
    assert!(is_accepted(&cluster, "a.all", "payments.*"));

    cluster.apply_file(&format_job_file("pay.public", "{ subject: pay.public.*, shared: true }"));
    assert!(is_accepted(&cluster, "a.all", "{ subject: pay.public.eu, shared: true }"));
    assert!(!is_accepted(&cluster, "a.all", "pay.public.eu"));
    assert!(!is_accepted(&cluster, "a.all", "{ subject: pay.*.eu, shared: true }"));
}

#[test]
fn limits_subject_size() {
    let cluster = ClusterFixture::new("jobs: {}");
    let longest_subject = "x".repeat(MessageTrigger::MAX_SUBJECT_BYTES);
    assert!(is_accepted(&cluster, "a.job", &longest_subject));
    let request = create_apply_request(&format_job_file("a.job", &format!("{longest_subject}x")));
    let error = format!("{:?}", cluster.plan_apply(&request).unwrap_err());
    assert!(error.contains("is 256 bytes, which exceeds the limit of 255 bytes"), "{error}");
}
