//! The sections `logging`, `tracing` and `shutdown`.

use std::time::Duration;

use serde_json::json;

use crate::catalog::config_reader::Field;
use crate::config::storage::values;
use crate::object::json::Value;

const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogFormat {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err(format!("{text:?} is not a log format; use one of text, json")),
        }
    }
}

/// What is left out comes from the `OTEL_` variables.
#[derive(Clone, Debug, PartialEq)]
pub struct Tracing {
    pub endpoint: Option<String>,
    /// Of the calls that bring no `traceparent`.
    pub sampling_ratio: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shutdown {
    /// How long the server goes on serving after it has said that it is not ready.
    pub delay: Duration,
    /// How long calls may then take to finish.
    pub timeout: Duration,
}

impl Shutdown {
    pub fn parse_duration(text: &str) -> Result<Duration, String> {
        values::duration(text).map(Option::unwrap_or_default)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Operations {
    pub log_format: LogFormat,
    pub tracing: Tracing,
    pub shutdown: Shutdown,
}

impl Operations {
    pub(super) fn read(root: &Field) -> Self {
        let [logging, tracing, shutdown] = ["logging", "tracing", "shutdown"].map(|name| root.get(name));
        logging.expect_members(&["format"]);
        tracing.expect_members(&["endpoint", "samplingRatio"]);
        shutdown.expect_members(&["delay", "timeout"]);
        Self {
            log_format: logging.get("format").parsed(LogFormat::parse).unwrap_or_default(),
            tracing: Tracing {
                endpoint: tracing.get("endpoint").parsed(endpoint),
                sampling_ratio: ratio(&tracing.get("samplingRatio")),
            },
            shutdown: Shutdown {
                delay: duration(&shutdown.get("delay")).unwrap_or_default(),
                timeout: duration(&shutdown.get("timeout")).unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT),
            },
        }
    }

    /// `tracing` stays as it was given.
    pub(super) fn print(&self, document: &mut Value) {
        let seconds = |duration: Duration| format!("{}s", duration.as_secs_f64());
        document["logging"] = json!({"format": if self.log_format == LogFormat::Json { "json" } else { "text" }});
        document["shutdown"] =
            json!({"delay": seconds(self.shutdown.delay), "timeout": seconds(self.shutdown.timeout)});
    }
}

/// A bare 0 is a duration too.
fn duration(field: &Field) -> Option<Duration> {
    match field.value().as_number() {
        Some(number) => Shutdown::parse_duration(&number.to_string()).map_err(|message| field.fault(message)).ok(),
        None => field.parsed(Shutdown::parse_duration),
    }
}

fn ratio(field: &Field) -> Option<f64> {
    let ratio = field.value().as_f64().filter(|ratio| (0.0..=1.0).contains(ratio));
    if ratio.is_none() && field.is_given() {
        field.fault("must be a number from 0 to 1");
    }
    ratio
}

/// Without a scheme it is plain text, as in kube-apiserver's TracingConfiguration.
fn endpoint(text: &str) -> Result<String, String> {
    let endpoint = values::Endpoint::parse(text)?;
    match endpoint.scheme {
        _ if endpoint.is_socket() => Err(format!("{text:?} must start with http:// or https://")),
        None if !text.contains(':') => Err(format!("{text:?} needs a port, such as 4317")),
        scheme => Ok(endpoint.url(scheme.unwrap_or(values::Scheme::Http))),
    }
}
