//! The hash that determines launch times. It is part of the stored format: changing it would move every hashed job.

use stagger_model::JobName;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Selects the hash seed. Each use has a distinct seed, so that a job's hashed minute and hour are independent.
#[derive(Clone, Copy, Debug)]
pub(crate) enum HashDomain {
    Term { field: u8, position: u8 },
    Spread,
}

/// Maps `job_name` uniformly to a value in `0..range_size`.
pub(crate) fn hash_to_range(job_name: &str, domain: HashDomain, range_size: u32) -> u32 {
    let seed = match domain {
        HashDomain::Term { field, position } => u64::from(position) << 8 | u64::from(field),
        HashDomain::Spread => 0xFF,
    };
    let hash = xxh3_64_with_seed(job_name.as_bytes(), seed);
    ((u128::from(hash) * u128::from(range_size)) >> 64) as u32
}

/// Returns the delay in seconds from a job's scheduled time to its launch, in `0..window_seconds`.
pub(crate) fn compute_offset(job_name: &JobName, window_seconds: u32) -> u32 {
    hash_to_range(job_name.as_str(), HashDomain::Spread, window_seconds)
}
