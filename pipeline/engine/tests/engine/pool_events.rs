use stagger_model::{HistoryEvent, OverlapPolicy, Pipeline};

use crate::scenario::*;

/// Returns the breaker events of `steps`, after the failures of `jobs` have tripped a breaker.
fn list_breaker_events(jobs: [&str; 3], steps: &str) -> Vec<String> {
    let mut scenario = create_scenario(OverlapPolicy::Allow, [create_pooled_task(0)]);
    for job in jobs {
        let pipeline = Pipeline::new(vec![create_pooled_task(0)]);
        scenario = scenario.with_job(job, OverlapPolicy::Allow, pipeline);
    }
    let mut scenario = scenario.with_pool(8, |_| {});
    let failure_steps = jobs.map(|job| format!("launch {job}; lease; exit 1")).join("; ");
    failure_steps.split("; ").chain(steps.split("; ")).for_each(|step| scenario.execute_step(step));
    let events = scenario.events.iter().filter_map(|event| match event {
        HistoryEvent::Pool(row) if row.kind.as_str().starts_with("breaker") => {
            Some(format!("{} {}: {}", row.get_team_label(), row.kind, row.reason.as_ref()?))
        }
        _ => None,
    });
    events.collect()
}

#[test]
fn records_trip_ramp_and_close_of_team_breaker() {
    let steps = "launch a.x; wait 1s; lease; exit 1; launch a.x; wait 2s; lease; exit 0; wait 10s";
    assert_eq!(
        list_breaker_events(["a.x", "a.y", "a.z"], steps),
        [
            "a breaker_opened: 3 jobs failed: a.x, a.y, a.z",
            "a breaker_ramping: a probe succeeded",
            "a breaker_closed: the ramp reached the pool's slots"
        ]
    );
}

#[test]
fn records_expiry_of_shared_breaker_and_names_no_job() {
    assert_eq!(
        list_breaker_events(["a.x", "a.y", "b.z"], "wait 5m"),
        ["* breaker_opened: 3 jobs failed", "* breaker_closed: no probe failed for 5m"]
    );
}
