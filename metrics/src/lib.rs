//! Prometheus metrics. The endpoint is unauthenticated, so the metrics contain no commands or parameters.
//!
//! Counters are derived from the events that a server commits as leader, so a sum over servers counts each event
//! once. Gauges are read from the replicated state at each scrape, so they persist across restarts.

mod counters;
mod gauges;
mod labels;

use prometheus::core::Collector;
use prometheus::{Registry, TextEncoder};
use stagger_model::HistoryEvent;

pub use gauges::{GaugeValues, JobGaugeValues, OPEN_STATES, TeamGaugeValues};

pub struct MetricsRegistry {
    registry: Registry,
    counters: counters::EventCounters,
}

impl Default for MetricsRegistry {
    fn default() -> Self {
        let registry = Registry::new();
        Self { counters: counters::EventCounters::new(&registry), registry }
    }
}

impl MetricsRegistry {
    pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

    pub fn observe_events(&self, events: &[HistoryEvent]) {
        events.iter().for_each(|event| self.counters.count_event(event));
    }

    pub fn render_text(&self, gauge_values: &GaugeValues) -> String {
        // Gather the gauges first, because building them initializes the counters of new teams and pools.
        let gauges = gauge_values.build_registry(&self.counters).gather();
        let families = [self.registry.gather(), gauges].concat();
        TextEncoder::new()
            .encode_to_string(&families)
            .expect("text encoding of registered metrics cannot fail")
    }
}

fn register_metric<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> C {
    let metric = metric.expect("the metric's name and labels are valid");
    registry.register(Box::new(metric.clone())).expect("each metric is registered once");
    metric
}
