//! The log, on standard error: text for people, or one JSON object a line.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal, Write};

use serde_json::json;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::{Directive, LevelFilter};

use crate::config::server::LogFormat;

pub fn start(format: LogFormat) {
    let wanted = std::env::var("STOWAGE_LOG").unwrap_or_default();
    let (filter, bad) = filter(&wanted);
    // Its own complaint about a closed pipe would panic.
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .log_internal_errors(false)
        .with_writer(crate::log_queue::writer);
    match format {
        LogFormat::Text => logs.with_target(false).with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => {
            logs.json().flatten_event(true).with_current_span(false).with_span_list(false).init();
            std::panic::set_hook(Box::new(|panic| {
                let backtrace = Backtrace::capture();
                match backtrace.status() {
                    BacktraceStatus::Captured => json_error(&format!("{panic}\n{backtrace}")),
                    _ => json_error(&panic.to_string()),
                }
            }));
        }
    }
    for directive in bad {
        tracing::warn!("STOWAGE_LOG: {directive:?} is not a level, or TARGET=LEVEL");
    }
}

/// The filter, and the directives that it leaves out. Only a level on its own changes `info` for what no directive names.
fn filter(wanted: &str) -> (EnvFilter, Vec<&str>) {
    let is_level = |word: &str| word.parse::<LevelFilter>().is_ok();
    // The library would take any other word for a target, and complain of a bad directive in a form of its own.
    let is_sound = |it: &&str| is_level(it) || (it.contains('=') && it.parse::<Directive>().is_ok());
    let (mut good, bad): (Vec<_>, Vec<_>) =
        wanted.split(',').map(str::trim).filter(|it| !it.is_empty()).partition(is_sound);
    if !good.iter().any(|it| is_level(it)) {
        good.push("info");
    }
    (EnvFilter::builder().parse_lossy(good.join(",")), bad)
}

/// Past the filter: why a process ends is always said.
pub fn json_error(message: &str) {
    let timestamp = format!("{:.6}", jiff::Timestamp::now());
    let line = json!({"timestamp": timestamp, "level": "ERROR", "message": message, "target": "stowage"});
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// For a command line that cannot be parsed.
pub fn arguments_ask_for_json() -> bool {
    let words: Vec<_> = std::env::args_os().collect();
    words.iter().any(|word| word == "--log-format=json")
        || words.windows(2).any(|pair| pair == ["--log-format", "json"])
}
