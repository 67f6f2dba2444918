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
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::thread;

use clap::Parser;
pub use server::Server;
use tokio::runtime::Builder;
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
        Command::Serve(args) => run_on(args.threads(), async || server::serve(args).await),
        Command::Explain(args) => explain::explain(args),
        Command::Config(command) => config::run(command),
        Command::Mappings(command) => block_on(async || mappings::mappings(command).await),
        Command::Rewrite(args) => block_on(async || rewrite::rewrite(args).await),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "stowage: {error}");
            ExitCode::FAILURE
        }
    }
}

fn block_on(work: impl AsyncFnOnce() -> Result<(), Error> + Send) -> Result<(), Error> {
    run_on(NonZeroUsize::MIN, work)
}

/// Handing a call from thread to thread costs as much as the call, so a single thread has a runtime that never does.
fn run_on(threads: NonZeroUsize, work: impl AsyncFnOnce() -> Result<(), Error> + Send) -> Result<(), Error> {
    let mut runtime = if threads.get() == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = runtime.worker_threads(threads.get()).enable_all().thread_stack_size(STACK_BYTES).build();
    let runtime = runtime.map_err(Error::new)?;
    thread::scope(|scope| {
        let main = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || runtime.block_on(work()));
        main.map_err(Error::new)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// A reader that has gone away is no failure.
fn print(text: &str) -> Result<(), Error> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::new(error)),
        _ => Ok(()),
    }
}
