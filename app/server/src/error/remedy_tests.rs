//! Checks that the web UI has its own wording for the remedies that name the CLI's commands and flags.

use stagger_api::ErrorReason;
use stagger_cluster::ClusterError;
use stagger_engine::EngineError;
use stagger_model::{JobName, LaunchName, Remedy, RunState, TaskName, Team, Timestamp};
use stagger_operations::{IncompleteHistoryError, OperationError, RerunExclusion};
use stagger_state::CommandError;
use strum::VariantNames;

use super::ApiError;

const ERROR_MODULE: &str = include_str!("../../web/errors.js");
const EXPLANATION_MODULE: &str = include_str!("../../web/job/remedy.js");
/// The web UI has no control for these remedies, so it shows their `text`.
const CODES_WITHOUT_CONTROL: &[&str] =
    &["advice", "mark_succeeded", "start_worker", "confirm_clock_step", "confirm_clock_jump"];

fn has_wording(module: &str, code: &str) -> bool {
    CODES_WITHOUT_CONTROL.contains(&code) || module.contains(&format!("\n  {code}:"))
}

/// Returns the reasons in the responses for a sample of errors.
fn list_sample_reasons() -> Vec<ErrorReason> {
    use OperationError::*;
    let get_job = || "a.b".parse::<JobName>().unwrap();
    let get_launch = || "a.b@2027-01-01T00:00:00Z".parse::<LaunchName>().unwrap();
    let get_task = || "load".parse::<TaskName>().unwrap();
    let get_date = || String::from("2027-01-01");
    let get_gap = || IncompleteHistoryError::Expired(Timestamp::default());
    let exclusions = [
        RerunExclusion::OpenRun { launch: get_launch(), state: RunState::Unknown },
        RerunExclusion::OpenRun { launch: get_launch(), state: RunState::Running },
        RerunExclusion::ActiveTime(get_launch()),
        RerunExclusion::RemovedJob(get_job()),
        RerunExclusion::TaskNotFound { job: get_job(), task: get_task() },
        RerunExclusion::UnmetDependency {
            launch: get_launch(),
            task: get_task(),
            dependency: get_task(),
        },
        RerunExclusion::NoFailedTask(get_launch()),
        RerunExclusion::NoFailedNamedTask(get_launch()),
        RerunExclusion::UnmatchedLaunch(get_launch()),
        RerunExclusion::OtherTeam(Team::from_job(&get_job())),
        RerunExclusion::UndeclaredParam { launch: get_launch(), name: "mode".into() },
    ];
    let operation_errors = [
        JobNotFound(get_job()),
        NoSchedule(get_job()),
        EmptyDateRange { from: get_date(), to: get_date() },
        EmptyTimeRange { from: get_date(), to: get_date() },
        TooManyTimes { from: get_date(), to: get_date() },
        BackfillTooLarge { job: get_job(), entry_bytes: 1 },
        RepeatsCheckedWork { job: get_job(), repeated_count: 1 },
        TimeInHistoryGap { job: get_job(), time: Timestamp::default(), gap: get_gap() },
        TooManyRuns { run_count: 1 },
        TooManyTasks { task_count: 1 },
        RerunTooLarge { entry_bytes: 1 },
        NoMatchingRun,
        NoMatchingRetainedRun(get_gap()),
        SelectionInHistoryGap(get_gap()),
        RunInHistoryGap { launch: get_launch(), gap: get_gap() },
        SupersededLaunch { launch: get_launch(), successor: get_launch() },
        OutdatedPreview,
        OutdatedBackfillPreview,
        LostItemSource { producer: get_task(), consumer: get_task() },
        DownstreamStarted(EngineError::DownstreamStarted(get_launch())),
    ];
    let command_errors = [
        CommandError::NoSuchPool("db".parse().unwrap()),
        CommandError::StillRunning(get_job()),
        CommandError::LaunchBlocked(stagger_state::LaunchBlockReason::ClockStepped),
        EngineError::NotOpen(get_launch()).into(),
        EngineError::StillOpen(get_launch()).into(),
        EngineError::OutcomeUnknown(get_launch()).into(),
        EngineError::NoUnknownAttempt(get_launch(), RunState::Failed).into(),
        EngineError::RestoredRunScope(get_launch()).into(),
    ];
    let operation_errors = operation_errors
        .into_iter()
        .chain(exclusions.map(|exclusion| AllRunsExcluded([exclusion].into())))
        .map(ApiError::from);
    let command_errors = command_errors.map(|error| ApiError::from(ClusterError::from(error)));
    operation_errors.chain(command_errors).map(|mut error| error.body.reasons.remove(0)).collect()
}

#[test]
fn separates_cause_from_remedy_that_web_ui_rewords() {
    for ErrorReason { cause, remedy } in list_sample_reasons() {
        assert!(!cause.contains("--") && !cause.contains("`stagger"), "{cause}");
        let code = &serde_json::to_value(remedy).unwrap()["code"];
        assert!(has_wording(ERROR_MODULE, code.as_str().unwrap()), "{code}");
    }
}

#[test]
fn web_ui_has_wording_for_every_remedy() {
    for code in Remedy::VARIANTS {
        assert!(has_wording(ERROR_MODULE, code) || has_wording(EXPLANATION_MODULE, code), "{code}");
    }
}

#[test]
fn client_reads_remedy_with_unknown_code() {
    let json = r#"{"cause": "a", "remedy": {"code": "from_later_release", "text": "b"}}"#;
    let remedy = serde_json::from_str::<ErrorReason>(json).unwrap().remedy.unwrap();
    assert_eq!((remedy.kind, remedy.text.as_str()), (None, "b"));
}
