//! The command line. Exit status: 0, 1 for a failure, 2 for wrong usage.

mod client;
mod config;
mod configuration;
mod explain;
mod mappings;
mod rewrite;
mod server;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::Parser;
pub use server::Server;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

/// Trees are walked by recursion, to a bounded depth. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 16 << 20;

/// The storage half of a Kubernetes API server, as a gRPC service
#[derive(Parser)]
#[command(name = "stowage", version)]
enum Command {
    /// Serve the Storage and Catalog APIs
    Serve(server::ServeArgs),
    /// Show where a resource is stored and why, without a server
    Explain(explain::ExplainArgs),
    /// Check or print the configuration, without a server
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Look up Config Connector's service mappings
    #[command(subcommand)]
    Mappings(mappings::MappingsCommand),
    /// Bring a resource's stored objects to its present version, media type and encryption key
    Rewrite(rewrite::RewriteArgs),
}

/// Why a server could not start, or a command failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn new(why: impl Display) -> Self {
        Self(why.to_string())
    }
}

/// Runs the `stowage` command with the arguments of this process.
pub fn main() -> ExitCode {
    let command = Command::parse();
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).with_env_var("STOWAGE_LOG");
    let logs = tracing_subscriber::fmt().with_env_filter(filter.from_env_lossy()).with_target(false);
    logs.with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).init();
    let result = match command {
        Command::Serve(args) => block_on(server::serve(args)),
        Command::Explain(args) => explain::explain(args),
        Command::Config(command) => config::run(command),
        Command::Mappings(command) => block_on(mappings::mappings(command)),
        Command::Rewrite(args) => block_on(rewrite::rewrite(args)),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "stowage: {error}");
            ExitCode::FAILURE
        }
    }
}

fn block_on(work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build();
    runtime.map_err(Error::new)?.block_on(work)
}

/// A reader that has gone away is no failure.
fn print(text: &str) -> Result<(), Error> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::new(error)),
        _ => Ok(()),
    }
}
