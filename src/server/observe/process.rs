//! The `process_` metrics of Prometheus's clients. Those that come from /proc are left out where there is none.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

/// USER_HZ, which Linux fixes whatever its own clock rate.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn register(registry: &mut Registry, start: SystemTime) {
    let read = |name: &str| fs::read_to_string(format!("/proc/self/{name}")).unwrap_or_default();
    if let Some(seconds) = cpu_seconds(&read("stat")) {
        registry.register("process_cpu_seconds", "User and system CPU time", ConstCounter::new(seconds));
    }
    let status = read("status");
    let bytes = |label| number_after(&status, label).map(|kibibytes| kibibytes * 1024);
    let open_files = fs::read_dir("/proc/self/fd").ok().and_then(|files| files.count().try_into().ok());
    let start = start.duration_since(UNIX_EPOCH).ok().and_then(|since| since.as_secs().try_into().ok());
    for (name, help, value) in [
        ("process_resident_memory_bytes", "Resident memory", bytes("VmRSS:")),
        ("process_virtual_memory_bytes", "Virtual memory", bytes("VmSize:")),
        ("process_open_fds", "Open file descriptors", open_files),
        ("process_max_fds", "The limit on open file descriptors", number_after(&read("limits"), "Max open files")),
        ("process_start_time_seconds", "When the server started, as Unix time", start),
    ] {
        if let Some(value) = value {
            registry.register(name, help, ConstGauge::new(value));
        }
    }
}

/// Fields 14 and 15. The second is the program's name in brackets, which may hold anything.
fn cpu_seconds(stat: &str) -> Option<f64> {
    let mut ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(|field| field.parse::<f64>().ok());
    Some((ticks.next()?? + ticks.next()??) / TICKS_PER_SECOND)
}

fn number_after(text: &str, label: &str) -> Option<i64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}
