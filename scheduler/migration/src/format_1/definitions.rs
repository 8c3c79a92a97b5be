//! Job definitions, pool definitions and launches.

use std::collections::BTreeMap;
use std::time::Duration;

use minicbor::encode::Write;
use minicbor::{Encode, Encoder};
use serde::Deserialize;
use stagger_model::format::EncodeResult;

use super::{Keyword, Timestamp, define_enums, define_structs};

pub(super) type StringMap = BTreeMap<String, String>;

/// Becomes the variant `Literal` of [`stagger_model::DestinationAddress`].
#[derive(Deserialize)]
pub(crate) struct WebhookUrl(String);

impl<C> Encode<C> for WebhookUrl {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W> {
        (0_u8, [&self.0]).encode(encoder, context)
    }
}

define_structs! {
    JobSpec {
        timing: ScheduleSpec, catchup: Keyword, grace: Duration, overlap: Keyword, max_backlog: u32, deadline: Option<Duration>,
        metrics: bool, paused: bool, notify: Vec<NotifyRule>, on_message: Option<MessageTrigger>, pipeline: Option<Pipeline>,
    }
    ScheduleSpec { schedules: Vec<String>, timezone: Option<String>, spread: Option<SpreadWindow>, calendar: Option<ScheduleCalendar> }
    ScheduleCalendar { start: Option<Timestamp>, end: Option<Timestamp>, except: Vec<String>, shift: Option<Keyword> }
    NotifyRule { webhook: Webhook, on: Vec<Keyword> }
    Webhook { url: WebhookUrl, format: Keyword }
    MessageTrigger { subject: String, signed: bool }
    Pipeline { tasks: Vec<TaskSpec>, max_parallel: Option<u32>, priority: i32, params: StringMap }
    TaskSpec {
        name: String, process: ProcessSpec, needs: Vec<u32>, dependents: Vec<u32>, when: Keyword, after: Vec<RunDependency>,
        for_each: Option<ItemSource>, pool: Option<String>, slots: u32, retries: u32, backoff: BackoffPolicy,
        poll: Option<Duration>, expected_duration: Option<Duration>,
    }
    ProcessSpec {
        run: TaskCommand, env: StringMap, secrets: BTreeMap<String, SecretSource>, dir: Option<String>, shell: Option<String>,
        stdin: Option<String>, user: Option<String>, worker: StringMap, timeout: AttemptTimeout, idempotent: bool,
        check_done: Option<TaskCommand>, executor: ExecutorSpec,
    }
    KubernetesSpec {
        account: ServiceAccount, image: Option<String>, requests: StringMap, limits: StringMap, secrets: Vec<String>,
        secret_keys: BTreeMap<String, (String, String)>, template: Option<String>, start_timeout: Duration,
    }
    ServiceAccount { namespace: String, name: String }
    UpstreamDependency { job: String, task: Option<String>, latest: bool }
    BackoffPolicy { base: Duration, max: Duration, min: Duration }
    PoolSpec { team: String, slots: u32, per_team: Option<u32>, rate: Option<RateLimit>, retry_budget: Option<u32>, breaker: bool }
    RateLimit { start_count: u32, period: Duration }

    LaunchName { job: String, scheduled_at: Timestamp, suffix: Option<LaunchSuffix> }
    LaunchSuffix { number: u64, cause: Keyword }
    Launch { name: LaunchName, cause: Keyword, placement: Keyword, planned_at: Timestamp, launched_at: Timestamp }
    RunWindow { interval: DataInterval, upstream: Vec<(UpstreamDependency, ScheduledTimeRange)> }
    DataInterval { start: Timestamp, utc_offset_seconds: i32 }
    ScheduledTimeRange { first: Timestamp, last: Timestamp }
}

define_enums! {
    SpreadWindow { Auto, Seconds { seconds: u32 } }
    RunDependency { Previous, Job { upstream: UpstreamDependency } }
    ItemSource { Fixed { items: TaskItems }, Output { task: u32, key: String } }
    TaskItems { Count { count: u32 }, List { items: Vec<String> } }
    TaskCommand { Script { script: String }, Argv { arguments: Vec<String> } }
    SecretSource { File { path: String }, Variable { name: String } }
    ExecutorSpec { Process, Kubernetes { spec: Box<KubernetesSpec> } }
}

/// Format 1 has no `background_timeout`, so a migrated task gets the default, and still equals its job file.
#[derive(Deserialize)]
pub(crate) struct AttemptTimeout(Option<Duration>);

impl<C> Encode<C> for AttemptTimeout {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W> {
        stagger_model::ProcessTimeouts { attempt: self.0, ..Default::default() }
            .encode(encoder, context)
    }
}
