#![no_main]

libfuzzer_sys::fuzz_target!(init: stagger_fuzz::write_seeds(), |bytes: &[u8]| stagger_fuzz::run_target(bytes));
