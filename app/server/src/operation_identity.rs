//! Derives the stored key of an operation from its `Idempotency-Key` header, its token and its request.
//!
//! A retry must get the same key from every release, so each request is flattened to the primitive values that version 0.1.0 hashed.
//! A later field must contribute to the hash only when it is set.

use serde::Serialize;
use stagger_cluster::MembershipChange;
use stagger_model::stable_hash::{derive_idempotency_key, flatten_launch};
use stagger_model::{Grant, JobName, RunParameters, Team, Timestamp, format};
use stagger_operations::{ApplyOptions, BackfillRequest, RebalanceMode, RerunRequest};
use stagger_state::{ChangeRequest, JobSelection};

pub(crate) enum OperationIdentity<'a> {
    /// A request that is committed without a plan.
    Change(&'a ChangeRequest),
    Trigger(&'a JobName, &'a RunParameters),
    Backfill(&'a JobName, &'a BackfillRequest),
    Rerun(&'a RerunRequest),
    Mark(&'a stagger_model::LaunchName, &'a stagger_operations::MarkRequest),
    Apply {
        files_hash: u128,
        options: &'a ApplyOptions,
    },
    Rebalance(Option<&'a Team>, RebalanceMode),
    /// The second value is the token's lifetime in seconds, because a retry computes a different `expires_at`.
    CreateToken(&'a Grant, Option<u64>),
    Membership(&'a MembershipChange),
}

/// The header's value and the token's name.
struct KeyScope<'a>(&'a [u8], &'a str);

impl OperationIdentity<'_> {
    pub(crate) fn derive_key(&self, header: &[u8], token_name: &str) -> u128 {
        let scope = KeyScope(header, token_name);
        match *self {
            Self::Change(request) => scope.hash_change(request),
            // The constants are the variant, and the empty message and window of the request.
            Self::Trigger(job, params) => scope.hash_values((2_u8, job, params, [0_u8; 4])),
            Self::Backfill(job, request) => {
                let BackfillRequest {
                    from,
                    to,
                    missing,
                    allow_incomplete_history,
                    parallel,
                    tasks,
                    downstream,
                    // A retry after a lost response may have a newer preview, and must not start a second backfill.
                    expected_digest: _,
                    params,
                    dry_run,
                } = request;
                let values = (job, from, to, missing, parallel, params, dry_run);
                if *downstream || !tasks.is_empty() {
                    scope.hash_values((values, allow_incomplete_history, tasks, downstream))
                } else if *allow_incomplete_history {
                    scope.hash_values((values, true))
                } else {
                    scope.hash_values(values)
                }
            }
            Self::Mark(launch, request) => {
                let stagger_operations::MarkRequest { task, item, state, note, .. } = request;
                let values = (task, item, state.as_str(), note, &request.expected_digest);
                scope.hash_values(("mark", flatten_launch(launch), values))
            }
            Self::Rerun(request) => {
                let RerunRequest {
                    launch,
                    job,
                    team,
                    item,
                    params,
                    date,
                    from,
                    to,
                    launches,
                    state,
                    pool,
                    since,
                    all,
                    task,
                    tasks,
                    skip_succeeded,
                    descendants,
                    downstream,
                    mark_succeeded,
                    dry_run,
                    expected_digest,
                } = request;
                let selection = (
                    launch.as_ref().map(flatten_launch),
                    job,
                    date.map(|date| date.to_string()),
                    state.map(|state| state as u8),
                    pool,
                    since.map(Timestamp::as_micros),
                );
                let values = (selection, all, task, downstream, mark_succeeded, dry_run);
                let later_values = (
                    [from, to].map(|date| date.map(|date| date.to_string())),
                    launches
                        .as_ref()
                        .map(|launches| Vec::from_iter(launches.iter().map(flatten_launch))),
                    tasks.as_ref(),
                    [*skip_succeeded, *descendants],
                    expected_digest.as_ref(),
                );
                if team.is_some() || item.is_some() || !params.is_empty() {
                    scope.hash_values((values, later_values, team, item, params))
                } else if later_values == Default::default() {
                    scope.hash_values(values)
                } else {
                    scope.hash_values((values, later_values))
                }
            }
            Self::Apply {
                files_hash,
                options: ApplyOptions { paused, team, prune, note, source, .. },
            } => {
                let values = ("apply", files_hash, paused, team, prune, note);
                match source {
                    Some(source) => scope.hash_values((values, source.as_str())),
                    None => scope.hash_values(values),
                }
            }
            Self::Rebalance(team, mode) => scope.hash_values(("rebalance", team, mode.as_str())),
            Self::CreateToken(Grant { name, role, team, other_grants, .. }, lifetime) => {
                let values = (&**name, *role as u8, team);
                if other_grants.is_empty() && lifetime.is_none() {
                    scope.hash_values(values)
                } else {
                    scope.hash_values((values, other_grants, lifetime))
                }
            }
            Self::Membership(change) => {
                scope.hash_values(("reconfigure", format::encode_value(change)))
            }
        }
    }
}

impl KeyScope<'_> {
    fn hash_values(&self, values: impl Serialize) -> u128 {
        derive_idempotency_key(&(self.0, self.1, values))
    }

    /// The first value of each tuple is the number of the request's variant.
    fn hash_change(&self, request: &ChangeRequest) -> u128 {
        match request {
            ChangeRequest::CancelBackfills(job) => self.hash_values((5_u8, job)),
            ChangeRequest::PausePool(pool, is_paused) => self.hash_values((6_u8, pool, is_paused)),
            ChangeRequest::Pause(selection) => self.hash_selection(7, selection),
            ChangeRequest::Resume(selection) => self.hash_selection(8, selection),
            ChangeRequest::Cancel(launch) => self.hash_values((9_u8, flatten_launch(launch))),
            ChangeRequest::Resolve(launch, scope, verdict) => self.hash_values((
                10_u8,
                flatten_launch(launch),
                &scope.task,
                &scope.item,
                *verdict as u8,
            )),
            ChangeRequest::RevokeToken(name) => self.hash_values((12_u8, &**name)),
            // The encoding of a request is equal in all releases since format 2.
            _ => self.hash_values((u8::MAX, format::encode_value(request))),
        }
    }

    fn hash_selection(&self, variant: u8, selection: &JobSelection) -> u128 {
        match selection {
            JobSelection::Jobs(jobs) => self.hash_values((variant, 0_u8, jobs)),
            JobSelection::All(team) => self.hash_values((variant, 1_u8, team)),
            JobSelection::Restored(team) => self.hash_values((variant, 2_u8, team)),
        }
    }
}

#[cfg(test)]
mod tests {
    use stagger_engine::{OperatorVerdict, ResolveScope};
    use stagger_model::{Role, RunState};
    use xxhash_rust::xxh3::xxh3_128;

    use super::OperationIdentity::{Backfill, Change, CreateToken, Rerun, Trigger};
    use super::*;

    /// The inputs are the bytes that version 0.1.0 hashes.
    #[test]
    fn preserves_released_hash_inputs() {
        let (job, params): (JobName, _) = ("j".parse().unwrap(), [("p".into(), "v".into())].into());
        let launch = "j@1970-01-01T00:00:00Z.t7".parse().unwrap();
        let backfill = BackfillRequest {
            from: "a".into(),
            to: "b".into(),
            missing: true,
            ..Default::default()
        };
        let rerun =
            RerunRequest { state: Some(RunState::Failed), downstream: true, ..Default::default() };
        let grant = Grant::new("n", Role::Deploy, None);
        let resolve =
            ChangeRequest::Resolve(launch, ResolveScope::default(), OperatorVerdict::Rerun);
        let cases: [(_, &[u8]); _] = [
            (Trigger(&job, &params), b"\x02\x01j\x01\x01p\x01v\0\0\0\0"),
            (Backfill(&job, &backfill), b"\x01j\x01a\x01b\x01\0\0\0"),
            (Rerun(&rerun), b"\0\0\0\x01\x03\0\0\0\0\x01\0\0"),
            (CreateToken(&grant, None), b"\x01n\x02\0"),
            (Change(&resolve), b"\x0a\x01j\0\x01\x07\x02\0\0\x02"),
            (Change(&ChangeRequest::Resume(JobSelection::All(None))), b"\x08\x01\0"),
        ];
        for (identity, input) in cases {
            assert_eq!(
                identity.derive_key(b"k", "ci"),
                xxh3_128(&[b"\x01\x01k\x02ci", input].concat()),
                "{input:?}"
            );
        }
    }

    #[test]
    fn derives_distinct_key_for_each_later_field_of_rerun() {
        let bodies = [
            "{}",
            r#"{"from": "2027-01-01"}"#,
            r#"{"to": "2027-01-01"}"#,
            r#"{"launches": []}"#,
            r#"{"tasks": []}"#,
            r#"{"team": "a"}"#,
            r#"{"item": "a"}"#,
            r#"{"params": {"a": ""}}"#,
            r#"{"skip_succeeded": true}"#,
            r#"{"descendants": true}"#,
            r#"{"expected_digest": ""}"#,
        ];
        let keys =
            bodies.map(|body| Rerun(&serde_json::from_str(body).unwrap()).derive_key(b"k", "ci"));
        assert_eq!(std::collections::BTreeSet::from(keys).len(), bodies.len());
    }
}
