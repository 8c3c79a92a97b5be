//! Records the outcome of each change by its key, so that a resent change is applied once.

use std::time::Duration;

use imbl::{OrdMap, Vector};
use minicbor::{Decode, Encode};
use stagger_model::{Timestamp, format};

use super::{ChangeOutcome, ReplicatedState};

/// The retention time of a record, twice the TTL of a message signature. The newest [`MIN_RECORDS`] are retained for longer.
const RECORD_LIFETIME: Duration = Duration::from_secs(600);
const MIN_RECORDS: usize = 10_000;
const MAX_RECORDS: usize = 1_000_000;

/// A response up to this size is retained as long as its record.
const SMALL_RESPONSE_BYTES: usize = 256;
/// Bounds the total size of large responses in a snapshot. The oldest responses are evicted, and their keys are retained.
const MAX_LARGE_RESPONSE_BYTES: usize = 16 * 1024 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct IdempotencyRecords {
    #[cbor(n(0), with = "format::foreign")]
    outcomes: OrdMap<u128, ChangeOutcome>,
    #[cbor(n(1), with = "format::foreign")]
    oldest_first: Vector<(u128, Timestamp)>,
    /// The keys of the outcomes with a large response, oldest first. `large_response_bytes` is their total response size.
    #[cbor(n(2), with = "format::foreign")]
    large_responses: Vector<u128>,
    #[n(3)]
    large_response_bytes: usize,
}

fn get_large_response_size(outcome: &ChangeOutcome) -> Option<usize> {
    let ChangeOutcome::Planned(_, Some(response)) = outcome else { return None };
    Some(response.len()).filter(|&size| size > SMALL_RESPONSE_BYTES)
}

impl IdempotencyRecords {
    pub fn insert_outcome(&mut self, key: u128, outcome: ChangeOutcome, at: Timestamp) {
        if let Some(size) = get_large_response_size(&outcome) {
            self.large_responses.push_back(key);
            self.large_response_bytes += size;
        }
        self.outcomes.insert(key, outcome);
        self.oldest_first.push_back((key, at));
        while self.large_response_bytes > MAX_LARGE_RESPONSE_BYTES {
            self.drop_oldest_large_response();
        }
        while let Some(&(oldest_key, created_at)) = self.oldest_first.front()
            && self.oldest_first.len()
                > if at.get_duration_since(created_at) > RECORD_LIFETIME {
                    MIN_RECORDS
                } else {
                    MAX_RECORDS
                }
        {
            if self.large_responses.front() == Some(&oldest_key) {
                self.drop_oldest_large_response();
            }
            self.oldest_first.pop_front();
            self.outcomes.remove(&oldest_key);
        }
    }

    fn drop_oldest_large_response(&mut self) {
        let outcome = self.large_responses.pop_front().and_then(|key| self.outcomes.get_mut(&key));
        if let Some(ChangeOutcome::Planned(_, response)) = outcome {
            self.large_response_bytes -= response.take().map_or(0, |response| response.len());
        }
    }
}

impl ReplicatedState {
    /// Returns the outcome of the change that was applied with the idempotency key `key`.
    pub fn get_recorded_outcome(&self, key: u128) -> Option<&ChangeOutcome> {
        self.idempotency_records.outcomes.get(&key)
    }
}

#[cfg(test)]
mod tests {
    use stagger_model::format;

    use super::*;

    #[test]
    fn evicts_large_responses_and_retains_their_keys() {
        let create_outcome =
            |size| ChangeOutcome::Planned(ChangeOutcome::Done.into(), Some(vec![0; size].into()));
        let (mut records, start) = (IdempotencyRecords::default(), Timestamp::default());
        records.insert_outcome(0, create_outcome(SMALL_RESPONSE_BYTES), start);
        for key in 1..=3 {
            records.insert_outcome(key, create_outcome(MAX_LARGE_RESPONSE_BYTES / 2), start);
        }
        let has_response =
            |key| matches!(records.outcomes[&key], ChangeOutcome::Planned(_, Some(_)));
        assert_eq!([0, 1, 2, 3].map(has_response), [true, false, true, true]);
        assert!(
            format::decode_value::<IdempotencyRecords>(&format::encode_value(&records)).unwrap()
                == records
        );

        for key in (4..).take(MIN_RECORDS) {
            records.insert_outcome(key, ChangeOutcome::Done, start + RECORD_LIFETIME * 2);
        }
        assert_eq!((records.outcomes.len(), records.large_response_bytes), (MIN_RECORDS, 0));
    }
}
