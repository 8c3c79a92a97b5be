//! Formats a forecast as a text summary for the terminal.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use stagger_model::format_duration;
use stagger_model::text::format_count;
use stagger_timetable::forecast::{
    ForecastReport, LoadPeak, LoadSeries, PlacementScenario, PoolLoad, ScenarioName,
};

use crate::output::write_table;

const CHART_WIDTH: usize = 60;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MAX_LISTED_POOLS: usize = 5;
const MAX_LISTED_LATE_LAUNCHES: usize = 10;

pub fn format_pool_name(pool: &PoolLoad) -> String {
    pool.pool.as_ref().map_or("workers (no pool)".into(), |name| format!("pool {name}"))
}

fn format_seconds(seconds: i64) -> String {
    format_duration(Duration::from_secs(seconds.unsigned_abs()))
}

pub fn format_summary(report: &ForecastReport, balanced: bool) -> Result<String> {
    let find_scenario = |name| report.scenarios.iter().find(|scenario| scenario.placement == name);
    let current_scenario = find_scenario(ScenarioName::Current)
        .or(find_scenario(ScenarioName::Hashed))
        .with_context(|| {
            format!(
                "the forecast report from {} to {} has no `current` or `hashed` scenario",
                report.from, report.to
            )
        })?;
    let selected_scenario =
        find_scenario(ScenarioName::Balanced).filter(|_| balanced).unwrap_or(current_scenario);

    let mut output = Vec::new();
    writeln!(
        output,
        "{} from {} to {}\n\nLaunches per minute",
        format_count(report.jobs, "job"),
        report.from,
        report.to
    )?;
    write_comparison_chart(
        &mut output,
        report.scenarios.iter().map(|scenario| (scenario, &scenario.launches)).collect(),
    )?;
    for pool in selected_scenario.pools.iter().take(MAX_LISTED_POOLS) {
        let limit =
            pool.limit.map(|limit| format!(", with a limit of {limit}")).unwrap_or_default();
        writeln!(output, "\nSlot demand for {}{limit}", format_pool_name(pool))?;
        let find_pool_curve = |scenario| {
            Some((
                scenario,
                &PlacementScenario::find_pool_load(scenario, pool.pool.as_ref())?.slots,
            ))
        };
        write_comparison_chart(
            &mut output,
            report.scenarios.iter().filter_map(find_pool_curve).collect(),
        )?;
    }
    write_scenario_details(&mut output, selected_scenario)?;

    writeln!(output)?;
    if let Some(spread) = find_scenario(ScenarioName::AllSpread)
        .filter(|spread| spread.launches.peak < current_scenario.launches.peak)
    {
        let (job_count, current_peak, spread_peak) = (
            format_count(report.unspread, "job"),
            current_scenario.launches.peak,
            spread.launches.peak,
        );
        writeln!(
            output,
            "`spread: auto` on the {job_count} with no spread would reduce the peak from {current_peak} to {spread_peak} launches per minute.\nIt can delay a daily job by up to 24 hours, so set a window such as `spread: 15m` if the time matters."
        )?;
    }
    match report.moves {
        None => writeln!(output, "Add --balanced to see what `stagger rebalance` would do.")?,
        Some(0) => {}
        Some(moves) => {
            writeln!(output, "`stagger rebalance` would move {}.", format_count(moves, "job"))?
        }
    }
    if report.guessed > 0 {
        writeln!(
            output,
            "In {}, a task with no history and no `expected` is assumed to run for one minute.",
            format_count(report.guessed, "job")
        )?;
    }
    Ok(String::from_utf8(output)?)
}

/// Writes one sparkline for each of `curves`, all with the same scale.
fn write_comparison_chart(
    output: &mut Vec<u8>,
    curves: Vec<(&PlacementScenario, &LoadSeries)>,
) -> Result<()> {
    let max_peak = curves.iter().map(|(_, curve)| curve.peak).fold(1, i64::max);
    let select_bar = |points: &[i64]| {
        BARS[((points.iter().max().unwrap_or(&0) * 8 + max_peak - 1) / max_peak).clamp(0, 8)
            as usize]
    };
    let build_row = |(scenario, curve): (&PlacementScenario, &LoadSeries)| {
        let chart = curve
            .points
            .chunks(curve.points.len().div_ceil(CHART_WIDTH).max(1))
            .map(select_bar)
            .collect();
        vec![
            format!("  {}", scenario.placement),
            format!("peak {}", curve.peak),
            format!("mean {:.1}", curve.mean),
            chart,
        ]
    };
    Ok(write_table(output, &curves.into_iter().map(build_row).collect::<Vec<_>>())?)
}

fn write_scenario_details(output: &mut Vec<u8>, scenario: &PlacementScenario) -> Result<()> {
    let mut write_section = |title: String, rows: Vec<Vec<String>>| {
        if !rows.is_empty() {
            writeln!(output, "\n{title} ({})", scenario.placement)?;
        }
        write_table(output, &rows)
    };
    let build_row = |peak: &LoadPeak, size: String| {
        vec![format!("  {}", peak.at), size, describe_peak_jobs(peak)]
    };
    let launch_rows =
        scenario.peaks.iter().map(|peak| build_row(peak, format!("{} launching", peak.size)));
    let pool_rows = scenario.pools.iter().take(MAX_LISTED_POOLS).filter(|pool| pool.peak.size > 0);
    let pool_rows = pool_rows.map(|pool| {
        build_row(
            &pool.peak,
            format!(
                "{} of {}",
                format_count(pool.peak.size as usize, "slot"),
                format_pool_name(pool)
            ),
        )
    });
    write_section("Peaks".into(), launch_rows.chain(pool_rows).collect())?;

    let build_queue_row = |pool: &PoolLoad| {
        let (minutes, wait) = (
            format_count(pool.queued_minutes, "minute"),
            format_seconds(pool.longest_wait_seconds),
        );
        Some(vec![
            format!("  {}", pool.pool.as_ref()?),
            format!("full for {minutes}, with waits of up to {wait}"),
        ])
    };
    write_section(
        "Saturated pools".into(),
        scenario
            .pools
            .iter()
            .filter(|pool| pool.queued_minutes > 0)
            .filter_map(build_queue_row)
            .collect(),
    )?;

    let late = scenario.late.iter().take(MAX_LISTED_LATE_LAUNCHES).map(|late| {
        let cause = late
            .pool
            .as_ref()
            .map_or("due to its offset, upstream dependencies and duration".into(), |pool| {
                format!("if it is last in the queue for {pool}")
            });
        vec![
            format!("  {}@{}", late.job, late.scheduled_at),
            format!("{} late, {cause}", format_seconds(late.late_by_seconds)),
        ]
    });
    Ok(write_section(
        format!("Deadlines at risk in {}", format_count(scenario.late_jobs, "job")),
        late.collect(),
    )?)
}

fn describe_peak_jobs(peak: &LoadPeak) -> String {
    let mut text = peak.top_jobs.iter().map(|job| job.as_str()).collect::<Vec<_>>().join(", ");
    if peak.jobs > peak.top_jobs.len() {
        text += &format!(" and {} more", peak.jobs - peak.top_jobs.len());
    }
    if peak.unspread > 0 {
        text += &format!("; {} with no spread", peak.unspread);
    }
    text
}
