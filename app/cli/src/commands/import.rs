use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jiff::tz::TimeZone;
use nix::unistd::{Uid, User};
use stagger_jobfile::crontab::Cutover;
use stagger_jobfile::{SourceFile, cronjob, crontab, read_text};
use stagger_model::text::escape_text_for_terminal;
use stagger_model::{Team, Timestamp};
use stagger_timetable::{DayBoundary, parse_time, resolve_time_zone};

use crate::local;
use crate::output::{print_message, print_warnings};

/// The size limit of a crontab file, which allows about 100,000 lines.
const MAX_CRONTAB_BYTES: usize = 16 * 1024 * 1024;
/// The size limit of a manifest file. 128 MiB allows tens of thousands of CronJobs.
const MAX_MANIFEST_BYTES: usize = 128 * 1024 * 1024;

#[derive(clap::Subcommand)]
pub enum ImportCommand {
    /// Convert a crontab to an equivalent job file, and print it
    Crontab {
        /// The crontab file, or - for standard input
        file: PathBuf,
        /// Parse the system crontab format, which has a user column, as in /etc/crontab and /etc/cron.d
        #[arg(long)]
        system: bool,
        /// The user who owns the crontab [default: the current user]
        #[arg(long, conflicts_with = "system")]
        user: Option<String>,
        /// The host whose worker runs the jobs [default: this host]
        #[arg(long)]
        host: Option<String>,
        /// The time zone of --host [default: this host's time zone]
        #[arg(long, value_name = "ZONE")]
        timezone: Option<String>,
        /// The team, which is the prefix of the job names
        #[arg(long, default_value = "cron")]
        team: Team,
        /// The first minute in which Stagger runs the jobs instead of cron
        #[arg(long, value_name = "TIME", group = "cutover", requires = "for_cron")]
        take_over: Option<String>,
        /// The first minute in which cron runs the jobs again instead of Stagger
        #[arg(long, value_name = "TIME", group = "cutover", requires = "for_cron")]
        hand_back: Option<String>,
        /// The output path for a crontab that stops at --take-over or starts at --hand-back
        #[arg(long, value_name = "FILE", requires = "cutover")]
        for_cron: Option<PathBuf>,
    },
    /// Convert Kubernetes CronJobs to an equivalent job file, and print it
    Kubernetes {
        /// YAML or JSON manifests, such as the output of `kubectl get cronjobs -A -o yaml`, or - for standard input
        file: PathBuf,
        /// The namespace for CronJobs that specify none
        #[arg(long, default_value = "default")]
        namespace: String,
        /// The time zone for CronJobs that specify none. Use the time zone of the Kubernetes controller
        #[arg(long, value_name = "ZONE", default_value = "UTC")]
        timezone: String,
        /// The team, which is the prefix of the job names [default: each CronJob's namespace]
        #[arg(long)]
        team: Option<Team>,
    },
}

impl ImportCommand {
    pub fn import_jobs(self) -> Result<()> {
        let (file, import) = match self {
            Self::Crontab {
                file,
                system,
                user,
                host,
                timezone,
                team,
                take_over,
                hand_back,
                for_cron,
            } => {
                let text = read_input(&file, MAX_CRONTAB_BYTES)?;
                let timezone = timezone.map_or_else(detect_system_timezone, Ok)?;
                let zone = resolve_time_zone(&timezone)?;
                let requested_cutover = match (take_over, hand_back) {
                    (Some(time), _) => Some(Cutover::ToStagger(parse_future_minute(&time, &zone)?)),
                    (_, Some(time)) => {
                        if let Some(take_over_at) =
                            crontab::find_latest_cutover_time(&text).filter(|&take_over_at| {
                                take_over_at > stagger_system::get_current_time()
                            })
                        {
                            bail!(
                                "cannot use --hand-back before the --take-over time {take_over_at}: to cancel the migration, pause the jobs and restore the original crontab"
                            );
                        }
                        Some(Cutover::ToCron(parse_future_minute(&time, &zone)?))
                    }
                    _ => None,
                };
                // Default to the current user, or a root worker would run the commands with more privileges than cron did.
                let user = user.or_else(|| Some(User::from_uid(Uid::effective()).ok()??.name));
                let host = host.map_or_else(local::get_hostname, Ok)?;
                let options = crontab::CrontabImportOptions {
                    has_user_column: system,
                    user,
                    host,
                    timezone,
                    team,
                    cutover: requested_cutover,
                };
                let (import, guarded_crontab) = crontab::import_crontab(&text, &options);
                if let Some(path) = for_cron {
                    // Restrict the file to its owner, because a crontab may contain passwords.
                    let file = File::options()
                        .write(true)
                        .create(true)
                        .truncate(true)
                        .mode(0o600)
                        .open(&path);
                    file.and_then(|mut file| file.write_all(guarded_crontab.as_bytes()))
                        .with_context(|| {
                            format!("cannot write --for-cron file {}", path.display())
                        })?;
                }
                (file, import)
            }
            Self::Kubernetes { file, namespace, timezone, team } => {
                resolve_time_zone(&timezone)?;
                let source = SourceFile {
                    path: file.display().to_string(),
                    text: read_input(&file, MAX_MANIFEST_BYTES)?,
                };
                (
                    file,
                    cronjob::import_cronjobs(
                        &source,
                        &cronjob::CronJobImportOptions { namespace, timezone, team },
                    )?,
                )
            }
        };
        for (line, message) in import.notes {
            print_message(escape_text_for_terminal(&format!(
                "{}:{line}: {message}",
                file.display()
            )));
        }
        Ok(io::stdout().write_all(import.yaml.as_bytes())?)
    }
}

fn read_input(file: &Path, max_bytes: usize) -> Result<String> {
    let text = match file == "-" {
        true => read_text(io::stdin(), max_bytes),
        false => File::open(file).and_then(|file| read_text(file, max_bytes)),
    };
    let text = text.with_context(|| format!("cannot read input file {}", file.display()))?;
    // A failed `crontab -l` or `kubectl get` writes nothing to the pipe.
    if text.trim().is_empty() {
        print_warnings(&[format!(
            "input file {} is empty, so the output has no jobs",
            file.display()
        )]);
    }
    Ok(text)
}

fn parse_future_minute(text: &str, zone: &TimeZone) -> Result<Timestamp> {
    let time = parse_time(text, zone, DayBoundary::Start).map_err(anyhow::Error::msg)?;
    ensure!(
        time.as_micros() % 60_000_000 == 0,
        "cutover time {time} is not a whole minute: pass --take-over or --hand-back a time whose seconds are 0"
    );
    ensure!(
        time > stagger_system::get_current_time(),
        "cutover time {time} is in the past: pass --take-over or --hand-back a future time, and install the job file and the crontab before that time"
    );
    Ok(time)
}

fn detect_system_timezone() -> Result<String> {
    // Without `TZ` or /etc/localtime, the C library, and therefore cron, uses UTC.
    if std::env::var_os("TZ").is_none() && !Path::new("/etc/localtime").exists() {
        return Ok("UTC".into());
    }
    let name = TimeZone::try_system().ok().and_then(|zone| zone.iana_name().map(Into::into));
    name.context("the system time zone (TZ or /etc/localtime) has no IANA name: pass --timezone, such as Europe/Berlin")
}
