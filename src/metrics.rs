//! The Prometheus metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// Label values are constants, so no caller can grow a family.
type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    registry: Registry,
    pub tasks: Family<Labels<1>, Gauge>,
    pub tasks_ended: Family<Labels<2>, Counter>,
    pub queue_depth: Gauge,
    pub turn_seconds: Histogram,
    pub rpcs: Family<Labels<3>, Counter>,
    pub open_streams: Gauge,
    pub connections: Gauge,
    pub webhook_posts: Family<Labels<1>, Counter>,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: prometheus_client::registry::Metric + Clone>(
            to: &mut Registry,
            name: &str,
            help: &str,
            metric: M,
        ) -> M {
            to.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("a2ad");
        let to = &mut registry;
        let turn_seconds = Histogram::new(exponential_buckets(0.001, 4.0, 12));
        Self {
            tasks: add(
                to,
                "tasks",
                "Tasks in the store, by state",
                Family::default(),
            ),
            tasks_ended: add(
                to,
                "tasks_ended",
                "Tasks that this server ended, by state and reason",
                Family::default(),
            ),
            queue_depth: add(
                to,
                "queue_depth",
                "Tasks that are waiting for a slot",
                Gauge::default(),
            ),
            turn_seconds: add(to, "turn_seconds", "How long turns took", turn_seconds),
            rpcs: add(
                to,
                "rpcs",
                "A2A calls, by binding, method and gRPC code",
                Family::default(),
            ),
            open_streams: add(
                to,
                "open_streams",
                "Streams that are open",
                Gauge::default(),
            ),
            connections: add(
                to,
                "connections",
                "Connections that are open",
                Gauge::default(),
            ),
            webhook_posts: add(
                to,
                "webhook_posts",
                "Webhook deliveries, by result",
                Family::default(),
            ),
            registry,
        }
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("metrics print to memory");
        text
    }
}
