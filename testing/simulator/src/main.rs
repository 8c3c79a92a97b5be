use std::process::ExitCode;
use std::{panic, thread};

use clap::Parser;
use stagger_simulator::{EventCoverage, run_simulation};

/// Runs seeded simulations on all cores, and exits at the first violated guarantee.
#[derive(Parser)]
struct SimulatorArgs {
    #[arg(long, default_value_t = 0)]
    first: u64,
    #[arg(long, default_value_t = 1_000)]
    seeds: u64,
    /// Print every log entry, injected fault and attempt start
    #[arg(long)]
    trace: bool,
}

fn main() -> ExitCode {
    let SimulatorArgs { first, seeds, trace } = SimulatorArgs::parse();
    let thread_count = thread::available_parallelism().map_or(1, usize::from);
    let run_shard = move |thread_index| {
        let mut coverage = EventCoverage::default();
        for seed in (first..first + seeds).skip(thread_index).step_by(thread_count) {
            let Ok(seed_coverage) = panic::catch_unwind(|| run_simulation(seed, trace)) else {
                eprintln!("to reproduce the failure, run with --first {seed} --seeds 1 --trace");
                std::process::exit(1);
            };
            coverage.merge_counts(seed_coverage);
        }
        coverage
    };
    let handles: Vec<_> = (0..thread_count)
        .map(|thread_index| thread::spawn(move || run_shard(thread_index)))
        .collect();
    let mut coverage = EventCoverage::default();
    handles.into_iter().for_each(|handle| coverage.merge_counts(handle.join().unwrap()));
    println!("{seeds} seeds passed all guarantee checks. Event counts:\n{coverage}");
    ExitCode::SUCCESS
}
