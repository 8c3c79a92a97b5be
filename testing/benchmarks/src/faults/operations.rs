//! Clients that send the same backfills and reruns through different servers while a fault is injected.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use stagger_harness::{CliInvocation, TestCluster, wait_until};
use stagger_model::{LaunchName, Timestamp};

const JOB: &str = "backfilled.job";
/// The job's schedule has ended, so only the clients launch it. The first run of each scheduled time fails.
const JOB_FILE: &str = "jobs:
  backfilled.job:
    schedule: '* * * * * *'
    end: 2026-01-02
    overlap: allow
    run: |
      echo $STAGGER_LAUNCH $STAGGER_ATTEMPT >> starts
      ! mkdir locks/$STAGGER_SCHEDULED_AT && echo $STAGGER_JOB@$STAGGER_SCHEDULED_AT >> done
    check_done: grep -qFx $STAGGER_JOB@$STAGGER_SCHEDULED_AT done
";
const FIRST_TIME: &str = "2026-01-01T00:00:00Z";
const TIMES_PER_BACKFILL: i64 = 3;
const BACKFILLS_PER_FAULT: usize = 3;
const COMMAND_INTERVAL: Duration = Duration::from_millis(300);

pub struct BackfillWorkload {
    first_second: i64,
    /// The exclusive end of the backfilled range, in Unix seconds.
    end_second: i64,
}

impl BackfillWorkload {
    pub fn apply_job(cluster: &TestCluster) -> Self {
        cluster.apply_yaml(JOB_FILE);
        let first_second = FIRST_TIME.parse::<Timestamp>().unwrap().as_seconds();
        Self { first_second, end_second: first_second }
    }

    fn format_backfill_command(&self, first_second: i64) -> String {
        let [from, to] = [first_second, self.end_second - 1].map(Timestamp::from_seconds);
        format!("backfill {JOB} --missing --from {from} --to {to}")
    }

    /// Starts one backfill, and reruns the failed runs of the earlier ones.
    pub fn send_requests(&mut self, cluster: &TestCluster) {
        cluster.build_command(&format!("rerun {JOB} --state failed")).capture_output();
        self.end_second += TIMES_PER_BACKFILL;
        cluster
            .build_command(&self.format_backfill_command(self.end_second - TIMES_PER_BACKFILL))
            .assert_success();
    }

    /// Starts one client for each server. A command may fail, since its server may be down.
    pub fn spawn_clients(&mut self, cluster: &TestCluster) -> Vec<JoinHandle<()>> {
        let mut commands = Vec::new();
        for _ in 0..BACKFILLS_PER_FAULT {
            self.end_second += TIMES_PER_BACKFILL;
            let backfill = self.format_backfill_command(self.end_second - TIMES_PER_BACKFILL);
            commands.push([backfill.clone(), backfill.clone()]);
            // These two commands conflict, because both select the runs that failed in the previous backfill.
            commands.push([backfill, format!("rerun {JOB} --state failed")]);
        }
        let mut urls: Vec<_> = (1..=cluster.config.servers).map(|id| cluster.get_url(id)).collect();
        let spawn_client = |client_index: usize| {
            urls.rotate_left(1);
            let create_invocation = |alternatives: &[String; 2]| {
                cluster
                    .build_command(&alternatives[client_index % 2])
                    .with_env("STAGGER_URL", urls.join(","))
            };
            let invocations: Vec<CliInvocation> = commands.iter().map(create_invocation).collect();
            thread::spawn(move || {
                for mut invocation in invocations {
                    invocation.capture_output();
                    thread::sleep(COMMAND_INTERVAL);
                }
            })
        };
        (0..cluster.config.servers.into()).map(spawn_client).collect()
    }

    /// Repeats the backfill until no scheduled time is missing, and returns the launch name of every time in the range.
    pub fn complete_backfills(&self, cluster: &TestCluster) -> Vec<LaunchName> {
        let backfill = self.format_backfill_command(self.first_second);
        wait_until("the backfills to complete", || {
            let is_idle = cluster
                .count_rows(&format!("runs WHERE job = '{JOB}' AND finished_at IS NULL"))
                == 0;
            is_idle && cluster.build_command(&backfill).assert_success().is_empty()
        });
        let times = (self.first_second..self.end_second).map(Timestamp::from_seconds);
        times.map(|time| LaunchName::from_schedule(JOB.parse().unwrap(), time)).collect()
    }
}
