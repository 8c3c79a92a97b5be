//! The seeded random number generator, and a message channel with random loss, duplication and delay.

use std::ops::Range;
use std::time::Duration;

pub struct SimulationRng {
    pub generator: fastrand::Rng,
    /// A message is dropped, duplicated or delayed by up to 8 seconds, each with probability 1 / `message_fault_odds`.
    pub message_fault_odds: u32,
}

impl SimulationRng {
    pub fn sample_bool_with_odds(&mut self, odds: u32) -> bool {
        self.generator.u32(..odds) == 0
    }

    pub fn sample_milliseconds(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.generator.u64(range))
    }

    pub fn choose_element<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.generator.usize(..choices.len())].clone()
    }

    pub fn sample_message_fault(&mut self) -> bool {
        self.sample_bool_with_odds(self.message_fault_odds)
    }
}

/// The messages in flight to one receiver, each with its delivery time.
pub struct LossyChannel<T>(Vec<(Duration, T)>);

impl<T> Default for LossyChannel<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Clone> LossyChannel<T> {
    pub fn send_message(&mut self, message: T, now: Duration, rng: &mut SimulationRng) {
        let copy_count = if rng.sample_message_fault() {
            0
        } else {
            1 + usize::from(rng.sample_message_fault())
        };
        for message in std::iter::repeat_n(message, copy_count) {
            let delay_range = if rng.sample_message_fault() { 0..8_000 } else { 0..15 };
            self.0.push((now + rng.sample_milliseconds(delay_range), message));
        }
    }

    pub fn receive_messages(&mut self, now: Duration) -> Vec<T> {
        self.0
            .extract_if(.., |(delivery_time, _)| *delivery_time <= now)
            .map(|(_, message)| message)
            .collect()
    }
}
