//! The flags and the signals that stop a server.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::server::Shutdown;

#[derive(clap::Args)]
pub struct ShutdownArgs {
    /// How long to go on serving after SIGTERM, while readiness fails [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = Shutdown::parse_duration)]
    shutdown_delay: Option<Duration>,
    /// How long calls may then take to finish [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = Shutdown::parse_duration)]
    shutdown_timeout: Option<Duration>,
}

impl ShutdownArgs {
    pub fn over(&self, configured: Shutdown) -> Shutdown {
        Shutdown {
            delay: self.shutdown_delay.unwrap_or(configured.delay),
            timeout: self.shutdown_timeout.unwrap_or(configured.timeout),
        }
    }
}

/// SIGTERM and SIGINT, which mean the same.
pub struct StopSignals(Signal, Signal);

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
