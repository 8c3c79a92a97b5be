//! The declarations of all keys.
//!
//! To add a key, add its field to the model and a `KeyDeclaration` to the table of that model type, then run the tests with
//! `UPDATE_EXPECT=1` to regenerate `docs/job-keys.md`. Suggestions and the reference page list keys in table order.

mod alerting;
pub(crate) mod branching;
pub(crate) mod calendar;
pub(crate) mod drafts;
pub(crate) mod executors;
mod inputs;
pub(crate) mod job;
mod lifecycle;
mod metadata;
mod notify;
mod params;
mod pipeline;
pub(crate) mod pool;
pub(crate) mod same_worker;
pub(crate) mod sections;
pub(crate) mod task;
