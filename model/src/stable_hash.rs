//! The inputs of the hashes whose results are stored, or must agree between releases.
//!
//! Each input is the postcard encoding of primitive values, so that no change to a type or to the format version can alter a hash.

use serde::Serialize;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use crate::executor::ClusterEpoch;
use crate::work::{AttemptId, AttemptKey, AttemptStep};
use crate::{LaunchCause, LaunchName, TaskName, Timestamp};

/// The first byte of the inputs of retry jitter and idempotency keys.
const INPUT_PREFIX: u8 = 1;

fn encode_input(input: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(input).expect("encoding primitive values to a Vec cannot fail")
}

fn flatten_key(AttemptKey { run, task, item, number }: AttemptKey) -> (u64, u32, u32, u32) {
    (run.0, task, item, number)
}

/// Returns the primitive values that represent `launch` in a hash input.
pub fn flatten_launch(launch: &LaunchName) -> (&str, i64, Option<(u64, u8)>) {
    let get_cause_number = |cause| match cause {
        LaunchCause::Schedule => 0,
        LaunchCause::Catchup => 1,
        LaunchCause::Trigger => 2,
        LaunchCause::Message => 3,
        LaunchCause::Backfill => 4,
    };
    let suffix = launch.suffix.map(|suffix| (suffix.number, get_cause_number(suffix.cause)));
    (launch.job.as_str(), launch.scheduled_at.as_micros(), suffix)
}

/// Returns a hash of `integers` that is equal on all replicas.
pub fn hash_integers(integers: impl Iterator<Item = i64>) -> u64 {
    xxh3_64_with_seed(&encode_input(&Vec::from_iter(integers)), 0)
}

/// Returns the jitter of the retry `key`, which is equal on all replicas and differs between attempts.
pub fn compute_retry_jitter(key: AttemptKey, now: Timestamp) -> u32 {
    let input = encode_input(&(INPUT_PREFIX, flatten_key(key)));
    xxh3_64_with_seed(&input, now.as_micros().unsigned_abs()) as u32
}

/// Returns the hash in the name of an adoptable attempt's resource.
pub fn hash_attempt(
    epoch: ClusterEpoch,
    id: AttemptId,
    launch: &LaunchName,
    task: &TaskName,
) -> u128 {
    let check_round = match id.step {
        AttemptStep::Run => None,
        AttemptStep::CheckDone { round } => Some(round),
    };
    let input = (epoch.0, flatten_key(id.key), check_round, flatten_launch(launch), task.as_str());
    xxh3_128(&encode_input(&input))
}

/// Returns the idempotency key of `identity`, which must consist of primitive values, strings and collections of them.
pub fn derive_idempotency_key(identity: &impl Serialize) -> u128 {
    xxh3_128(&encode_input(&(INPUT_PREFIX, identity)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::work::RunId;

    /// The inputs are the bytes that version 0.1.0 hashes.
    #[test]
    fn preserves_released_hash_inputs() {
        let key = AttemptKey { run: RunId(300), task: 1, item: 2, number: 3 };
        let jitter = compute_retry_jitter(key, Timestamp::from_micros(7));
        assert_eq!(jitter, xxh3_64_with_seed(b"\x01\xac\x02\x01\x02\x03", 7) as u32);

        let id = AttemptId { key, step: AttemptStep::CheckDone { round: 9 } };
        let (launch, task) = ("a@1970-01-01T00:00:01Z.b5".parse().unwrap(), "t".parse().unwrap());
        assert_eq!(
            hash_attempt(ClusterEpoch(4), id, &launch, &task),
            xxh3_128(b"\x08\xac\x02\x01\x02\x03\x01\x09\x01a\x80\x89\x7a\x01\x05\x04\x01t")
        );
        assert_eq!(derive_idempotency_key(&("a", "bc")), xxh3_128(b"\x01\x01a\x02bc"));
    }
}
