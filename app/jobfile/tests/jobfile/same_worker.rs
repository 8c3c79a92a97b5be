use crate::load_jobs;

#[test]
fn rejects_tasks_that_cannot_share_run_directory() {
    for (job, expected) in [
        ("run: 'rm -r $STAGGER_RUN_DIR/*'", "task `main` uses `STAGGER_RUN_DIR`"),
        ("run: x, dir: $(STAGGER_RUN_DIR)", "set `same_worker: true`"),
        ("same_worker: true, kubernetes: { image: x }", "task `main` runs in a pod"),
        ("same_worker: true, tasks: { a: x, b: { run: x, user: etl } }", "differ in `user`"),
        ("same_worker: true, tasks: { a: x, b: { run: x, worker: { gpu: a } } }", "in `worker`"),
    ] {
        let error = load_jobs(&format!("jobs: {{ job: {{ {job} }} }}")).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    load_jobs("jobs: { job: { run: 'cd ${STAGGER_RUN_DIR:-$STAGGER_TMPDIR}' } }").unwrap();
}
