//! Computes the per-minute aggregates of history that the SQL views and the lookups return.

mod context;
pub mod launch_rate;
mod minutes;
pub mod pool_load;

pub use context::AggregateContext;
pub use minutes::{MINUTE_MICROS, get_minute_start, to_epoch_minute, to_micros_range};
