//! The `limits` of a ServerConfiguration.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::json;

use crate::budget::default_budget;
use crate::catalog::config_reader::Field;
use crate::config::inputs::MemoryFlags;
use crate::config::storage::values;
use crate::object::Limits;
use crate::object::json::{MAX_DEPTH, Value};
use crate::object::quantity::Quantity;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
/// A gRPC message, and a count of HTTP/2 streams, must fit in 31 bits.
const WIRE_MAX: usize = i32::MAX as usize;
const COUNTS: RangeInclusive<usize> = 1..=WIRE_MAX;

/// Those whose defaults follow the budget, and so the machine.
pub const FOLLOWING_THE_BUDGET: [&str; 8] = [
    "memoryBudget",
    "watchCacheBytes",
    "unpagedListBytes",
    "watchersPerCluster",
    "listBufferBytes",
    "requestBufferBytes",
    "updateBufferBytes",
    "watchBufferBytes",
];

/// A limit that is left out follows the budget, and rises with the one that it must make room for.
pub fn read(section: &Field, flags: MemoryFlags) -> Limits {
    let budget = flags.budget.or(bytes(&section.get("memoryBudget"), Limits::SMALLEST_BUDGET..=usize::MAX));
    let cache = flags.watch_cache.or(bytes(&section.get("watchCacheBytes"), 0..=usize::MAX));
    let usual = Limits::within(budget.unwrap_or_else(|| default_budget().max(Limits::SMALLEST_BUDGET)), cache);
    let known = print(&usual);
    section.expect_members(&known.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect::<Vec<_>>());
    let count = |name, range, default| section.get(name).integer(range).unwrap_or(default);
    let size = |name, range, default| bytes(&section.get(name), range).unwrap_or(default);
    let time = |name, default| section.get(name).parsed(timeout).unwrap_or(default);

    let object_bytes = size("objectBytes", KIB..=Limits::LARGEST_OBJECT, usual.object_bytes);
    let request_bytes = size("requestBytes", object_bytes..=WIRE_MAX, usual.request_bytes.max(2 * object_bytes + MIB));
    let unpaged = bytes(&section.get("unpagedListBytes"), KIB..=WIRE_MAX);
    let watchers_per_cluster = count("watchersPerCluster", COUNTS, usual.watchers_per_cluster);
    let streams = usual.streams_per_connection.max(2 * watchers_per_cluster).min(WIRE_MAX);
    let buffer = |name, one: usize, default: usize| size(name, one..=usize::MAX, default.max(one.saturating_mul(4)));
    let list_buffer_bytes = buffer("listBufferBytes", unpaged.unwrap_or(KIB), usual.list_buffer_bytes);
    Limits {
        memory_budget: usual.memory_budget,
        watch_cache_bytes: usual.watch_cache_bytes,
        object_bytes,
        request_bytes,
        nesting_depth: count("nestingDepth", 2..=MAX_DEPTH, usual.nesting_depth),
        patch_operations: count("patchOperations", COUNTS, usual.patch_operations),
        selector_bytes: size("selectorBytes", COUNTS, usual.selector_bytes),
        unpaged_list_bytes: unpaged.unwrap_or(usual.unpaged_list_bytes.min(list_buffer_bytes)),
        requests_per_cluster: count("requestsPerCluster", COUNTS, usual.requests_per_cluster),
        write_bytes_per_cluster: size(
            "writeBytesPerCluster",
            request_bytes..=usize::MAX,
            usual.write_bytes_per_cluster.max(request_bytes),
        ),
        watchers_per_cluster,
        list_streams_per_cluster: count("listStreamsPerCluster", COUNTS, usual.list_streams_per_cluster),
        updates_per_object: count("updatesPerObject", COUNTS, usual.updates_per_object),
        idle_update_streams: count("idleUpdateStreams", COUNTS, usual.idle_update_streams),
        catalog_watchers: count("catalogWatchers", COUNTS, usual.catalog_watchers),
        public_calls: count("publicCalls", COUNTS, usual.public_calls),
        streams_per_connection: count("streamsPerConnection", COUNTS, streams),
        list_buffer_bytes,
        request_buffer_bytes: buffer("requestBufferBytes", request_bytes, usual.request_buffer_bytes),
        update_buffer_bytes: size("updateBufferBytes", KIB..=usize::MAX, usual.update_buffer_bytes),
        watch_buffer_bytes: size("watchBufferBytes", KIB..=usize::MAX, usual.watch_buffer_bytes),
        update_stream_idle_timeout: time("updateStreamIdleTimeout", usual.update_stream_idle_timeout),
        request_body_timeout: time("requestBodyTimeout", usual.request_body_timeout),
        stalled_reader_timeout: time("stalledReaderTimeout", usual.stalled_reader_timeout),
    }
}

pub fn print(limits: &Limits) -> Value {
    json!({
        "memoryBudget": bytes_text(limits.memory_budget),
        "watchCacheBytes": bytes_text(limits.watch_cache_bytes),
        "objectBytes": bytes_text(limits.object_bytes),
        "requestBytes": bytes_text(limits.request_bytes),
        "nestingDepth": limits.nesting_depth,
        "patchOperations": limits.patch_operations,
        "selectorBytes": bytes_text(limits.selector_bytes),
        "unpagedListBytes": bytes_text(limits.unpaged_list_bytes),
        "requestsPerCluster": limits.requests_per_cluster,
        "writeBytesPerCluster": bytes_text(limits.write_bytes_per_cluster),
        "watchersPerCluster": limits.watchers_per_cluster,
        "listStreamsPerCluster": limits.list_streams_per_cluster,
        "updatesPerObject": limits.updates_per_object,
        "idleUpdateStreams": limits.idle_update_streams,
        "catalogWatchers": limits.catalog_watchers,
        "publicCalls": limits.public_calls,
        "streamsPerConnection": limits.streams_per_connection,
        "listBufferBytes": bytes_text(limits.list_buffer_bytes),
        "requestBufferBytes": bytes_text(limits.request_buffer_bytes),
        "updateBufferBytes": bytes_text(limits.update_buffer_bytes),
        "watchBufferBytes": bytes_text(limits.watch_buffer_bytes),
        "updateStreamIdleTimeout": format!("{}s", limits.update_stream_idle_timeout.as_secs_f64()),
        "requestBodyTimeout": format!("{}s", limits.request_body_timeout.as_secs_f64()),
        "stalledReaderTimeout": format!("{}s", limits.stalled_reader_timeout.as_secs_f64()),
    })
}

/// A number, or a quantity such as `512Ki`.
fn bytes(field: &Field, range: RangeInclusive<usize>) -> Option<usize> {
    let parse = |text: &str| {
        let size = Quantity::parse(text).and_then(|quantity| quantity.as_bytes());
        match size.ok_or_else(|| format!("{text:?} is not a number of bytes; write it like 512Ki or 4Mi"))? {
            size if size < *range.start() => Err(format!("must be at least {}", bytes_text(*range.start()))),
            size if size > *range.end() => Err(format!("must be at most {}", bytes_text(*range.end()))),
            size => Ok(size),
        }
    };
    match field.value() {
        Value::Number(number) => parse(&number.to_string()).map_err(|why| field.fault(why)).ok(),
        _ => field.parsed(parse),
    }
}

fn bytes_text(size: usize) -> String {
    let unit = [(30, "Gi"), (20, "Mi"), (10, "Ki")].into_iter().find(|(bits, _)| size.trailing_zeros() >= *bits);
    unit.map_or_else(|| size.to_string(), |(bits, name)| format!("{}{name}", size >> bits))
}

fn timeout(text: &str) -> Result<Duration, String> {
    values::duration(text)?.ok_or_else(|| "must be longer than zero".to_owned())
}
