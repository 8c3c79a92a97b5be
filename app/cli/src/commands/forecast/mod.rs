pub(super) mod summary;
mod svg;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use stagger_api::ForecastParams;
use stagger_model::{JobName, Timestamp};
use stagger_timetable::forecast::{
    self, DurationEstimates, ForecastLimitError, LateRun, LoadPeak, LoadSeries, MAX_FORECAST_DAYS,
    PlacementScenario, PlannedLaunch, PoolLoad, ScenarioName,
};
use stagger_timetable::{
    DayBoundary, DefinitionSource, Timetable, TimetableEdit, parse_time, resolve_time_zone,
};

use crate::connection::ConnectionFlags;
use crate::output::{OutputFlags, OutputFormat, print_line, select_columns};

#[derive(clap::Args)]
pub struct ForecastArgs {
    /// A YAML job file, or a directory of job files [default: the cluster's jobs, with durations from history]
    path: Option<PathBuf>,
    /// The start date or time of the forecast, in UTC unless it has an offset [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_utc_time)]
    from: Option<Timestamp>,
    /// The number of days to forecast
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_FORECAST_DAYS)))]
    days: u32,
    /// Show the details or launches that would result from `stagger rebalance`
    #[arg(long)]
    balanced: bool,
    /// List each launch instead of the summary
    #[arg(long, conflicts_with = "svg")]
    launches: bool,
    /// Also write the charts to this SVG file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    listing: OutputFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Serialize)]
struct LaunchRow {
    job: JobName,
    scheduled_at: Timestamp,
    planned_at: Timestamp,
}

impl From<PlannedLaunch> for LaunchRow {
    fn from(PlannedLaunch { planned_at, scheduled_at, job }: PlannedLaunch) -> Self {
        Self { job, scheduled_at, planned_at }
    }
}

/// A scenario with the statistics of its launches as top-level fields, so that they can be CSV columns.
#[derive(Serialize)]
struct ScenarioRow {
    placement: ScenarioName,
    peak: i64,
    peak_at: Timestamp,
    mean: f64,
    launches: LoadSeries,
    peaks: Vec<LoadPeak>,
    pools: Vec<PoolLoad>,
    late_jobs: usize,
    late: Vec<LateRun>,
}

impl From<PlacementScenario> for ScenarioRow {
    fn from(scenario: PlacementScenario) -> Self {
        let PlacementScenario { placement, launches, peaks, pools, late_jobs, late } = scenario;
        let LoadSeries { peak, peak_at, mean, .. } = launches;
        Self { placement, peak, peak_at, mean, launches, peaks, pools, late_jobs, late }
    }
}

fn parse_utc_time(text: &str) -> Result<Timestamp, String> {
    parse_time(
        text,
        &resolve_time_zone("UTC").map_err(|error| error.to_string())?,
        DayBoundary::Start,
    )
}

impl ForecastArgs {
    pub async fn print_forecast(self) -> Result<()> {
        let Self { path, from, days, balanced, launches, svg: svg_path, listing, connection } =
            self;
        let params = ForecastParams { from, days: Some(days), balanced };
        if launches {
            let launches = match &path {
                None => connection.create_client()?.list_planned_launches(&params).await?,
                Some(path) => compute_offline_forecast(path, from, |forecast, applied_at| {
                    forecast.list_launches(
                        days,
                        &if balanced { forecast.plan_balance_moves()? } else { Vec::new() },
                        applied_at,
                    )
                })?,
            };
            let rows = launches.into_iter().map(LaunchRow::from);
            return listing.print_rows(rows, select_columns![job, scheduled_at, planned_at]);
        }

        let report = match &path {
            None => connection.create_client()?.get_forecast(&params).await?,
            Some(path) => compute_offline_forecast(path, from, |forecast, _| {
                forecast.build_report(days, balanced)
            })?,
        };
        if let Some(svg_path) = svg_path {
            std::fs::write(&svg_path, svg::render_svg(&report))
                .with_context(|| format!("cannot write --svg file {}", svg_path.display()))?;
        }
        if listing.format == OutputFormat::Table {
            return print_line(summary::format_summary(&report, balanced)?.trim_end());
        }
        let rows = report.scenarios.into_iter().map(ScenarioRow::from);
        listing.print_rows(rows, select_columns![placement, peak, peak_at, mean, late_jobs])
    }
}

/// Forecasts the job files at `path` as if they were applied to an empty cluster immediately before `from`.
fn compute_offline_forecast<T>(
    path: &Path,
    from: Option<Timestamp>,
    compute: impl FnOnce(forecast::ForecastContext, Timestamp) -> Result<T, ForecastLimitError>,
) -> Result<T> {
    let definitions =
        stagger_jobfile::load_definitions(&super::check::read_job_files(path)?, None)?;
    let from = from.unwrap_or_else(stagger_system::get_current_time);
    let (mut timetable, applied_at) = (Timetable::default(), from - Duration::from_micros(1));
    for (name, spec) in definitions.jobs {
        timetable.apply_edit(
            applied_at,
            TimetableEdit::Put { name, spec, origin: DefinitionSource::Applied, paused: false },
        );
    }
    let pools = &definitions.pools.into_iter().map(|pool| (pool.name, pool.spec)).collect();
    let forecast = forecast::ForecastContext {
        timetable: &timetable,
        pools,
        estimates: &DurationEstimates::default(),
        scope: &stagger_model::TeamScope::All,
        from,
    };
    Ok(compute(forecast, applied_at)?)
}
