//! Every metric, gathered for one scrape. A gauge of the server's state is one more row in `gather`.

use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::{Requests, process};
use crate::backend::Space;
use crate::budget::Pool;
use crate::control::{Control, Health, Verdict};
use crate::log_queue;
use crate::server::tls::Standing;

pub fn gather(control: &Control, health: &Health, requests: &Requests) -> Registry {
    let mut all = Registry::default();
    process::register(&mut all, requests.since);
    let registry = all.sub_registry_with_prefix("stowage");
    requests.register(registry);
    control.backend_meters().register(registry);

    let (state, (cached, cache_limit)) = (control.config_state(), control.cache_bytes());
    for (name, help, value) in [
        ("ready", "1 while /readyz answers 200", usize::from(health.server() == Verdict::Up)),
        ("memory_budget_bytes", "The memory that the server stays within", control.memory().budget),
        ("watch_cache_bytes", "What the watch caches hold", cached),
        ("watch_cache_limit_bytes", "The most that the watch caches may hold", cache_limit),
        (
            "config_last_reload_successful",
            "0 while the latest configuration is refused",
            state.last_error.is_none().into(),
        ),
        (
            "blocked_resources",
            "Resources that are refused until an operator settles their placement",
            state.blocked_resources,
        ),
        ("pending_moves", "Resources that are served from another place than the configured one", state.pending_moves),
        ("unusable_crds", "Stored CustomResourceDefinitions that cannot be served", state.unusable_crds.len()),
        ("unusable_registrations", "Registered resources that cannot be served", state.unusable_registrations),
    ] {
        registry.register(name, help, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
    }

    let pools = control.memory().pools().map(|(name, pool)| (name.to_owned(), pool));
    let bytes = |of: fn(&Pool) -> usize| {
        gauges("pool", pools.clone().map(|(name, pool)| (name, i64::try_from(of(pool)).unwrap_or(i64::MAX))))
    };
    registry.register("memory_pool_bytes", "What callers hold of a part of the budget", bytes(Pool::used));
    registry.register("memory_pool_limit_bytes", "The size of a part of the budget", bytes(Pool::size));
    let refusals = counters("pool", pools.map(|(name, pool)| (name, pool.refusals())));
    registry.register("memory_pool_refusals", "How often a part of the budget had no room", refusals);

    if let Some(Standing { expiry, is_stale }) = Standing::worst() {
        for (name, help, value) in [
            ("tls_certificate_expiry_seconds", "When a listener's certificate first expires", expiry.as_second()),
            ("tls_last_reload_successful", "0 while a listener's latest TLS files are refused", (!is_stale).into()),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
    }

    let probed = health.clusters().into_iter().filter(|(_, verdict)| *verdict != Verdict::Pending);
    let up = gauges("cluster", probed.map(|(name, verdict)| (name, i64::from(verdict == Verdict::Up))));
    registry.register("cluster_up", "1 if the cluster answered its latest probe", up);
    let spaces = health.spaces();
    let bytes = |of: fn(&Space) -> Option<u64>| {
        gauges("cluster", spaces.iter().filter_map(|(name, space)| Some((name.clone(), of(space)?.try_into().ok()?))))
    };
    registry.register("cluster_size_bytes", "The size of the cluster's largest member", bytes(|it| Some(it.size)));
    registry.register("cluster_in_use_bytes", "That size without its free pages", bytes(|it| it.in_use));
    registry.register("cluster_quota_bytes", "The size at which it takes no more writes", bytes(|it| it.quota));
    let alarms = Family::<_, Gauge>::default();
    for (name, space) in &spaces {
        for alarm in space.alarms.iter().map(String::as_str).chain([Space::FULL]) {
            let is_raised = space.alarms.iter().any(|it| it == alarm);
            alarms.get_or_create(&[("cluster", name.clone()), ("alarm", alarm.to_owned())]).set(is_raised.into());
        }
    }
    registry.register("cluster_alarm", "1 while the cluster has this alarm", alarms);
    let asked = health.kms_providers().into_iter().filter(|(_, verdict)| *verdict != Verdict::Pending);
    let up = gauges("provider", asked.map(|(name, verdict)| (name, i64::from(verdict == Verdict::Up))));
    registry.register("kms_provider_up", "1 if the KMS plugin was healthy when it was last asked", up);
    let build = gauges("version", [(env!("CARGO_PKG_VERSION").to_owned(), 1)]);
    registry.register("build_info", "Always 1; its label tells the release", build);

    let compactions = counters("cluster", health.failed_compactions());
    registry.register("compaction_failures", "Periodic compactions of etcd or PostgreSQL that failed", compactions);
    let reloads =
        counters("result", [("success".to_owned(), state.reloads), ("failure".to_owned(), state.failed_reloads)]);
    registry.register("config_reloads", "Reloads of the configuration", reloads);
    let dropped = ConstCounter::new(log_queue::dropped_lines());
    registry.register("log_lines_dropped", "Lines that did not reach standard error", dropped);
    all
}

/// One for each value of a label.
fn gauges(
    label: &'static str,
    values: impl IntoIterator<Item = (String, i64)>,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name)]).set(value);
    }
    family
}

fn counters(
    label: &'static str,
    values: impl IntoIterator<Item = (String, u64)>,
) -> Family<[(&'static str, String); 1], Counter> {
    let family = Family::<_, Counter>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name)]).inc_by(value);
    }
    family
}
