//! Selects a run by launch name, or by job name and an optional date.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use jiff::civil::Date;
use stagger_api::{ApiClient, ListRunsParams};
use stagger_model::{JobName, LaunchName, NameParseError};

use crate::output::print_message;

#[derive(Clone)]
pub enum RunTarget {
    Launch(LaunchName),
    Job(JobName),
}

impl FromStr for RunTarget {
    type Err = NameParseError;

    fn from_str(text: &str) -> Result<Self, NameParseError> {
        if text.contains('@') {
            text.parse().map(Self::Launch)
        } else {
            text.parse().map(Self::Job)
        }
    }
}

pub fn parse_date(text: &str) -> Result<Date, String> {
    text.parse().map_err(|_| {
        format!("expected a date in YYYY-MM-DD format, such as 2027-01-31, but got `{text:.100}`")
    })
}

#[derive(clap::Args)]
pub struct RunSelector {
    /// A launch name, or a job name to select the job's newest run
    #[arg(value_name = "LAUNCH|JOB")]
    target: RunTarget,
    /// Select the job's newest run with this STAGGER_DATE
    #[arg(long, value_name = "D", value_parser = parse_date)]
    date: Option<Date>,
}

impl RunSelector {
    pub async fn resolve_launch(self, client: &ApiClient) -> Result<LaunchName> {
        match self.target {
            RunTarget::Launch(launch) => {
                ensure!(
                    self.date.is_none(),
                    "--date requires a job name, but {launch} is a launch name: omit --date"
                );
                Ok(launch)
            }
            RunTarget::Job(job) => {
                let params = ListRunsParams {
                    job: Some(job.clone()),
                    date: self.date,
                    limit: Some(1),
                    ..Default::default()
                };
                let newest_launch = client.list_runs(&params).await?.pop().map(|run| run.launch);
                let launch = newest_launch.with_context(|| {
                    let date_filter = self.date.map(|date| format!(" with --date {date}")).unwrap_or_default();
                    format!("no matching run found for {job}{date_filter}: list runs with `stagger runs {job}`")
                })?;
                print_message(&launch);
                Ok(launch)
            }
        }
    }
}
