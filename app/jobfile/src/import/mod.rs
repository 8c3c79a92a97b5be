//! Converts the configuration of other schedulers into job files.

pub mod cronjob;
pub mod crontab;
mod output;

pub use output::ImportOutput;
