//! Tests of the OpenAPI document. Generated clients depend on its names.

use serde_json::{Value, json};
use stagger_history::TABLES;

use super::build_routes;

const COMPONENT_NAMES: &str = "\
    AcknowledgeBody AddBody Aim ApplyBody AttemptSelection AttemptState AttentionColumn \
    AttentionItem AttentionKind AttentionTotal AuditSortColumn BackfillBody BackfillColumn \
    BackfillRun BackfillRunColumn BackfillState Blocker CancelBackfillBody Catchup Cause Changed \
    ColumnDescription CreateBody Created Curve Cut Definition DependencySortColumn Difference \
    DownstreamBackfill ErrorBody ErrorReason ExclusionGroup FailureColumn FailureOutcome \
    FieldChange Grant Grid GridCell GridRun GridTask History Impact ImpactColumn ImpactRow Job \
    JobChange JobColumn JobGraph JobGraphNode JobGraphStatus JobLaunchTotal JobName JobState \
    Kind Late LateRunColumn LaunchCause LaunchColumn LaunchDelay LaunchName Launching Link \
    MarkRequest MarkResponse MarkState Metadata MinuteJobColumn MinuteLaunchCount \
    MinuteTeamColumn Minutes MissingUpstream Motive Move MuteBody MuteColumn NameColumn \
    NotificationFormat OffsetMoveColumn Overlap ParamSpec ParamType PausePoolBody PauseRecord \
    Peak PeakChange PeakMinute PeakMinuteColumn Placement Planned PoolAttempt PoolAttemptColumn \
    PoolAttemptState PoolChange PoolColumn PoolCondition PoolConditionKind PoolDemand \
    PoolDemandColumn PoolDetails PoolEventColumn PoolEventKind PoolJobColumn PoolJobUsage \
    PoolLoad PoolMinute PoolName PoolState PoolTeam PoolTeamColumn PoolUsage PoolUsageTotal \
    PreviewedPool PreviewedRun Problem Progress QueryBody RebalanceBody RebalancePreview \
    Rebalanced RecentLaunch RecentSkip RemedyResponse Reopened ReopenedRun ReplaceBody Report \
    RerunPreviewResponse ResolveBody ResultFormat ResumePreview Role RunColumn RunState \
    SelectionBody Server SkipColumn SkipReason Source Started Status TableDescription \
    TaskDefinition TaskName TaskOutcome TaskState Team TeamImpact TeamLaunchTotal TeamSummary \
    TestNotificationResult Timeline TimelineAttempt Timestamp Token TriggerBody TriggerPreview \
    Triggered UnmuteBody UnresolvedOutcome UnresolvedOutcomes Verdict Wait Wanted Way WayName \
    WeekForecast WeekScenario Why Worker WorkerColumn WorkerState attempts audit failures \
    job_dependencies mutes pool_events pools runs tasks";

fn build_document() -> Value {
    let tables = Vec::from_iter(TABLES.iter().map(|table| table.build_description()));
    json!(build_routes().build_document(&tables).1)
}

fn list_parameters(operation: &Value) -> Vec<String> {
    let parameters = operation["parameters"].as_array().into_iter().flatten();
    let format_parameter =
        |parameter: &Value| ["in", "name"].map(|key| parameter[key].as_str().unwrap()).join(" ");
    parameters.map(format_parameter).collect()
}

#[test]
fn retains_component_names() {
    let document = build_document();
    let mut names: Vec<_> = document["components"]["schemas"].as_object().unwrap().keys().collect();
    names.sort();
    assert_eq!(names, COMPONENT_NAMES.split(' ').collect::<Vec<_>>());
}

#[test]
fn derives_operation_from_handler_signature() {
    let operation = &build_document()["paths"]["/runs/{launch}/resolve"]["post"];
    assert_eq!(operation["operationId"], "post_runs_launch_resolve");
    assert_eq!(operation["description"], "Requires the role `operate`.");
    assert_eq!(list_parameters(operation), ["header idempotency-key", "path launch"]);
    assert_eq!(
        operation["requestBody"]["content"]["application/json"]["schema"]["$ref"],
        "#/components/schemas/ResolveBody"
    );
    assert_eq!(operation["responses"]["204"], json!({ "description": "Success" }));
}

#[test]
fn documents_idempotency_key_of_apply_despite_read_role() {
    let paths = &build_document()["paths"];
    assert_eq!(paths["/apply"]["post"]["description"], "Requires the role `read`.");
    assert_eq!(list_parameters(&paths["/apply"]["post"]), ["header idempotency-key"]);
    assert!(list_parameters(&paths["/sql"]["post"]).is_empty());
}

/// An operation has a description only if its handler takes an authenticating extractor.
#[test]
fn requires_role_and_documents_errors_for_every_route() {
    for (path, operations) in build_document()["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let description = operation["description"].as_str().unwrap_or_default();
            assert!(description.starts_with("Requires the role"), "{method} {path}");
            let error_content = &operation["responses"]["default"]["content"]["application/json"];
            assert_eq!(error_content["schema"]["$ref"], "#/components/schemas/ErrorBody");
        }
    }
}

#[test]
fn describes_every_property_of_row_types() {
    let schemas = &build_document()["components"]["schemas"];
    for table in ["runs", "tasks", "attempts", "pools"] {
        for (column, schema) in schemas[table]["properties"].as_object().unwrap() {
            assert!(schema["description"].is_string(), "{table}.{column}");
        }
    }
}
