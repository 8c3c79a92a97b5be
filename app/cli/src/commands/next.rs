use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use stagger_model::{JobName, Placement, ScheduleSpec, Timestamp};
use stagger_timetable::SchedulePlanner;

use crate::output::print_message;

const EXAMPLE_JOB: &str = "example";

#[derive(clap::Args)]
pub struct SchedulePreviewArgs {
    /// A cron expression, such as "0 9 * * mon-fri", "@daily" or "?/15 * * * *"
    #[arg(value_name = "EXPR", allow_hyphen_values = true)]
    expression: String,
    /// The IANA time zone in which the expression is evaluated
    #[arg(long, value_name = "ZONE", default_value = "UTC")]
    timezone: String,
    /// Print only times strictly after TIME [default: now]
    #[arg(long, value_name = "TIME")]
    after: Option<Timestamp>,
    /// The number of times to print
    #[arg(long, value_name = "N", default_value_t = 5)]
    count: usize,
    /// The job name from which hashed fields are computed
    #[arg(long, value_name = "NAME")]
    job: Option<JobName>,
}

impl SchedulePreviewArgs {
    pub fn print_next_launch_times(self) -> Result<()> {
        let job = self.job.clone().map_or_else(|| EXAMPLE_JOB.parse(), Ok)?;
        let mut planner = SchedulePlanner::default();
        planner
            .validate_expression(job.as_str(), &self.expression)
            .with_context(|| format!("the schedule `{}` is invalid", self.expression))?;
        let timing = ScheduleSpec {
            schedules: [self.expression.clone().into()].into(),
            timezone: Some(self.timezone.clone().into()),
            ..ScheduleSpec::default()
        };
        let plan = planner.build_plan(&job, &timing)?;

        let after = self.after.unwrap_or_else(stagger_system::get_current_time);
        let first = plan.find_next_occurrence(after).with_context(|| {
            format!(
                "the schedule `{}` has no time after {after} in time zone {}",
                self.expression, self.timezone
            )
        })?;
        if first.placement == Placement::Hashed && self.job.is_none() {
            print_message(format!(
                "These times are for a job named `{EXAMPLE_JOB}`. Pass --job to print the times of a different job."
            ));
        }
        let mut stdout = BufWriter::new(io::stdout().lock());
        for next in
            std::iter::successors(Some(first), |last| plan.find_next_occurrence(last.scheduled_at))
                .take(self.count)
        {
            writeln!(stdout, "{}", next.scheduled_at)?;
        }
        Ok(stdout.flush()?)
    }
}
