//! The Prometheus metrics. Label values are constants or agents' names, so no caller can grow a family.

use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};

use prometheus_client::encoding::{EncodeLabelSet, prometheus_text, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

/// There is one log for the whole process.
pub static DROPPED_LOG_LINES: LazyLock<Counter> = LazyLock::new(Counter::default);

type Label = [(&'static str, &'static str); 1];
type ByAgent = [(&'static str, Arc<str>); 1];

#[derive(Clone, Debug, PartialEq, Eq, EncodeLabelSet)]
pub struct Called {
    pub binding: &'static str,
    pub method: &'static str,
    pub code: &'static str,
}

/// Every call looks up its labels, and hashing their text would be most of that. They are a few constants, so their
/// lengths tell them apart well enough.
impl Hash for Called {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_usize(self.binding.len() << 16 | self.method.len() << 8 | self.code.len());
    }
}

#[derive(Clone, Debug, PartialEq, Eq, EncodeLabelSet)]
pub struct Ended {
    pub state: &'static str,
    pub reason: &'static str,
    pub agent: Arc<str>,
}

/// An agent has only a few kinds of ending, so its name is enough.
impl Hash for Ended {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self.agent.as_bytes());
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
pub struct Posted {
    pub result: &'static str,
    pub agent: Arc<str>,
}

/// The two text formats that scrapers read.
pub enum Format {
    Prometheus,
    OpenMetrics,
}

/// One server's metrics. Their meanings are where they are registered.
pub struct Metrics {
    registry: Registry,
    pub tasks: Family<Label, Gauge>,
    pub tasks_ended: Family<Ended, Counter>,
    pub queue_depth: Gauge,
    pub oldest_waiting: Family<ByAgent, Gauge<f64, AtomicU64>>,
    pub turn_seconds: Family<ByAgent, Histogram>,
    pub rpcs: Family<Called, Counter>,
    pub open_streams: Gauge,
    pub connections: Gauge,
    pub webhook_posts: Family<Posted, Counter>,
    pub store_up: Gauge,
    pub last_reload_successful: Gauge,
}

impl Metrics {
    #[rustfmt::skip]
    pub fn new() -> Self {
        fn add<M: Metric + Clone + Default>(to: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            to.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("a2ad");
        let to = &mut registry;

        let build: Family<Label, Gauge> = add(to, "build_info", "Always 1, with the version as a label");
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        to.register("log_lines_dropped", "Log lines that stderr did not take", DROPPED_LOG_LINES.clone());
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 12));
        let turn_seconds = Family::new_with_constructor(histogram);
        to.register("turn_seconds", "How long turns took", turn_seconds.clone());
        Self {
            tasks: add(to, "tasks", "Tasks in the store, by state"),
            tasks_ended: add(to, "tasks_ended", "Tasks that this server ended, by state, reason and agent"),
            queue_depth: add(to, "queue_depth", "Tasks that are waiting for a slot"),
            oldest_waiting: add(to, "oldest_waiting_seconds", "How long the agent's oldest queued task has waited"),
            rpcs: add(to, "rpcs", "A2A calls, by binding, method and gRPC code"),
            open_streams: add(to, "open_streams", "Streams that are open"),
            connections: add(to, "connections", "Connections that are open"),
            webhook_posts: add(to, "webhook_posts", "Webhook deliveries, by result and agent"),
            store_up: add(to, "store_up", "Whether the store can be read and written"),
            last_reload_successful: add(to, "config_last_reload_successful", "Whether the last reload, or else the start, worked"),
            turn_seconds,
            registry,
        }
    }

    pub fn render(&self, format: Format) -> String {
        let mut page = String::new();
        let printed = match format {
            Format::Prometheus => prometheus_text::encode(&mut page, &self.registry),
            Format::OpenMetrics => text::encode(&mut page, &self.registry),
        };
        printed.expect("metrics print to memory");
        page
    }
}
