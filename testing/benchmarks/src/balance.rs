//! Forecasts jobs with random durations and slot counts, and computes their load independently from the listed launches.

use std::collections::{BTreeMap, HashMap};
use std::fmt::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use stagger_harness::TestEnvironment;
use stagger_model::Timestamp;

use super::mixed_schedules::parse_schedules;

const SECONDS_PER_DAY: i64 = 24 * 3600;
/// The forecast start, a Monday. Its first 24 hours are a warm-up period, whose runs overlap the measured week.
const FORECAST_START: &str = "2027-01-04T00:00:00Z";

pub struct BalanceReport {
    pub jobs: usize,
    pub hashed: LoadSummary,
    pub balanced: LoadSummary,
    pub moved_count: usize,
    pub forecast_time: Duration,
    pub balance_time: Duration,
}

pub struct LoadSummary {
    pub peak_minute: i64,
    pub mean_minute: f64,
    /// The maximum number of slots in use in any second.
    pub peak_slots: i64,
    pub mean_slots: f64,
}

impl LoadSummary {
    pub fn get_excess_slots(&self) -> f64 {
        self.peak_slots as f64 - self.mean_slots
    }
}

/// Each job has `spread: auto` and uses 1, 2 or 4 slots of one pool. Durations are log-uniform from 1 to 40 minutes,
/// and are capped at half of the job's period.
pub fn measure_balance(
    binary: &Path,
    schedules_tsv: &str,
    copies: usize,
    svg_path: Option<&Path>,
) -> BalanceReport {
    let (environment, mut rng, mut job_sizes) =
        (TestEnvironment::new(binary, 1), fastrand::Rng::with_seed(1), HashMap::new());
    let mut yaml = format!(
        "pools: {{ shared: {{ slots: {} }} }}\ndefaults: {{ spread: auto, run: 'true', pool: shared }}\njobs:\n",
        220 * copies
    );
    for (copy, (job, schedule)) in
        (0..copies).flat_map(|copy| parse_schedules(schedules_tsv).map(move |job| (copy, job)))
    {
        let job = if copies == 1 { job.to_string() } else { format!("team{copy}.{job}") };
        let period_minutes =
            schedule.strip_prefix("*/").and_then(|rest| rest.split(' ').next()?.parse().ok());
        let seconds = ((60.0 * 40_f64.powf(rng.f64())) as i64)
            .min(period_minutes.map_or(i64::MAX, |minutes: i64| minutes * 30));
        let slots: i64 = 1 << rng.u8(..3);
        writeln!(
            yaml,
            "  {job}: {{ schedule: '{schedule}', expected: {seconds}s, slots: {slots} }}"
        )
        .unwrap();
        job_sizes.insert(job, (seconds, slots));
    }
    environment.write_file("jobs.yaml", yaml);

    let build_forecast_command = |flags: &str| {
        environment.build_command(&format!("forecast jobs.yaml --from {FORECAST_START} {flags}"))
    };
    let measure_forecast = |flags| {
        let start_time = Instant::now();
        build_forecast_command(flags).assert_success();
        start_time.elapsed()
    };
    let (forecast_time, balance_time) = (measure_forecast(""), measure_forecast("--balanced"));
    svg_path.map(|svg_path| {
        build_forecast_command("--balanced --svg")
            .with_arg(std::path::absolute(svg_path).unwrap())
            .assert_success()
    });

    let [hashed, balanced] = ["", "--balanced"].map(|flag| {
        build_forecast_command(&format!("--days 8 --launches --format csv {flag}")).assert_success()
    });
    let [hashed, balanced] = [&hashed, &balanced].map(|csv| parse_launches(csv));
    assert!(
        hashed.keys().eq(balanced.keys()),
        "--balanced changed the set of launches: {} hashed, {} balanced",
        hashed.len(),
        balanced.len()
    );
    let mut moved_jobs: Vec<_> = hashed
        .iter()
        .filter(|(launch, planned_at)| balanced[launch] != **planned_at)
        .map(|((job, _), _)| job)
        .collect();
    moved_jobs.dedup();
    let (jobs, moved_count) = (job_sizes.len(), moved_jobs.len());
    BalanceReport {
        jobs,
        hashed: compute_load(&hashed, &job_sizes),
        balanced: compute_load(&balanced, &job_sizes),
        moved_count,
        forecast_time,
        balance_time,
    }
}

/// Maps a job name and a scheduled time to the planned time in Unix seconds.
type PlannedLaunches<'a> = BTreeMap<(&'a str, &'a str), i64>;

fn parse_launches(csv: &str) -> PlannedLaunches<'_> {
    let rows = csv.lines().skip(1).map(|row| row.split(',').collect::<Vec<_>>());
    rows.map(|row| ((row[0], row[1]), row[2].parse::<Timestamp>().unwrap().as_seconds())).collect()
}

fn compute_load(
    launches: &PlannedLaunches,
    job_sizes: &HashMap<String, (i64, i64)>,
) -> LoadSummary {
    let start = FORECAST_START.parse::<Timestamp>().unwrap().as_seconds();
    let (mut minutes, mut slots) =
        (vec![0; 10 * SECONDS_PER_DAY as usize / 60], vec![0; 10 * SECONDS_PER_DAY as usize]);
    for (&(job, _), planned_at) in launches {
        let (second, (duration, slot_count)) = ((planned_at - start) as usize, job_sizes[job]);
        minutes[second / 60] += 1;
        slots[second] += slot_count;
        slots[second + duration as usize] -= slot_count;
    }
    (1..slots.len()).for_each(|second| slots[second] += slots[second - 1]);
    let summarize_week = |values: &[i64]| {
        let week = &values[values.len() / 10..values.len() / 10 * 8];
        (*week.iter().max().unwrap(), week.iter().sum::<i64>() as f64 / week.len() as f64)
    };
    let ((peak_minute, mean_minute), (peak_slots, mean_slots)) =
        (summarize_week(&minutes), summarize_week(&slots));
    LoadSummary { peak_minute, mean_minute, peak_slots, mean_slots }
}

impl fmt::Display for BalanceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, load) in [("hashed", &self.hashed), ("balanced", &self.balanced)] {
            let LoadSummary { peak_minute, mean_minute, peak_slots, mean_slots } = load;
            writeln!(
                f,
                "{name}: peak minute {peak_minute} (mean {mean_minute:.1}), peak slots {peak_slots} (mean {mean_slots:.1})"
            )?;
        }
        let Self { jobs, moved_count: moved, forecast_time, balance_time, .. } = self;
        write!(
            f,
            "{moved} of {jobs} jobs moved; the forecast took {forecast_time:.2?}, and {balance_time:.2?} with --balanced"
        )
    }
}
