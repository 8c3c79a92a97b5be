//! Scenario tests of an engine with one worker, driven by [`EngineFixture`].

mod adoption;
mod branching;
mod graphs;
mod losses;
mod max_active_runs;
mod outputs;
mod overlap;
mod pool_events;
mod pool_status;
mod pools;
mod previous_task;
mod retries;
mod scenario;
mod sensors;
mod teams;
mod teardown;
mod timeouts;
mod upstream;
mod wait_reasons;
