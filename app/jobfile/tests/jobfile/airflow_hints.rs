//! Tests the hints for Airflow's keys, trigger rules and templates.

use expect_test::expect;

use crate::{format_warnings, load_jobs};

#[test]
fn suggests_equivalents_of_airflow_keys() {
    for (key, expected_hint) in [
        ("depends_on_past: true", "write `after: previous_task`"),
        ("trigger_rule: all_done", "did you mean `when`?"),
        ("when: all_done", "write `when: always`"),
        ("when: ALL_SUCCESS", "write `when: success`"),
        ("when: one_failed", "write `when: failure`"),
        ("when: one_success", "write `when: any_success`"),
    ] {
        let text =
            format!("jobs: {{ a: {{ tasks: {{ b: x, c: {{ run: x, needs: b, {key} }} }} }} }}");
        let error = load_jobs(&text).unwrap_err();
        assert!(error.contains(expected_hint), "{key}: {error}");
    }
}

#[test]
fn warns_about_templates_and_undeclared_params() {
    let text = r#"
defaults: { params: { region: eu } }
jobs:
  a: { run: 'load {{ ds }} $STAGGER_PARAM_REGOIN', check_done: [exists, '{{params.region}}'] }
  b: { run: 'load $STAGGER_PARAM_REGION ${STAGGER_PARAM_MODE:-full} "{{.Id}} {{ ref(x) }}"' }
"#;
    expect![[r#"
        a/main: `$STAGGER_PARAM_REGOIN` in `run` is not a parameter of the job: correct the name, or declare it under `params`
        a/main: the template variable `ds` in `run` is not expanded: use the environment variable `STAGGER_DATE`
        a/main: the template variable `params` in `check_done` is not expanded: use the environment variable `STAGGER_PARAM_NAME`"#]]
    .assert_eq(&format_warnings(text));
}
