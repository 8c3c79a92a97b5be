//! Finds the try that produced the current result of each task of a run.

use std::collections::BTreeMap;

use stagger_model::{LaunchName, TaskName, TaskRow};

/// Returns one row for each task in the latest try of each launch in `rows`.
///
/// A try that retains a result records neither its times nor its items, so the row of the try that produced it is returned instead.
/// `latest_tries` maps each launch to its latest try number. The rows of other launches are dropped.
pub fn collect_task_results(
    mut rows: Vec<TaskRow>,
    latest_tries: &BTreeMap<&LaunchName, u32>,
) -> BTreeMap<(TaskName, LaunchName), TaskRow> {
    rows.sort_by_key(|row| row.try_number);
    let (mut earlier_results, mut results) = (BTreeMap::<_, TaskRow>::new(), BTreeMap::new());
    for row in rows {
        let Some(&latest_try) = latest_tries.get(&row.launch) else { continue };
        let key = (row.task.clone(), row.launch.clone());
        let is_latest_try = row.try_number == latest_try;
        let result = match earlier_results.remove(&key) {
            Some(earlier_row) if row.retains_result(&earlier_row) => earlier_row,
            _ => row,
        };
        let destination = if is_latest_try { &mut results } else { &mut earlier_results };
        destination.insert(key, result);
    }
    results
}
