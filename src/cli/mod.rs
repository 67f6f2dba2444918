//! The command line. Exit status: 0, 1 for a failure, 2 for wrong usage.

mod apply;
mod backup;
mod catalog;
mod client;
mod compact;
mod config;
mod configuration;
mod delete;
mod deleted;
mod diff;
mod error;
mod explain;
mod forget_policy;
mod get;
mod history;
mod import;
mod items;
mod json_text;
mod key_check;
mod kubeconfig;
mod leave;
mod listeners;
mod listing;
mod logs;
mod manifests;
mod mappings;
mod memory;
mod moves;
mod names;
mod open_files;
mod output;
mod placement;
mod printer;
mod progress;
mod restore;
mod rewrite;
mod saved;
mod selection;
mod server;
mod shutdown;
mod source;
mod table;
mod templates;
mod top;
mod undelete;
mod watch;

pub use error::Error;
pub use server::Server;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::thread;

use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::server::LogFormat;
use crate::log_queue;
use error::Exit;
use output::print;

/// Trees are walked by recursion, to a bounded depth. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 16 << 20;
const SIGXFSZ: i32 = 25;

/// The storage half of a Kubernetes API server, as a gRPC service
#[derive(Parser)]
#[command(name = "stowage", version)]
enum Command {
    /// Serve the Storage, Catalog and Admin APIs
    Serve(server::ServeArgs),
    /// Show where a resource is stored and why, from the configuration or from a server
    Explain(explain::ExplainArgs),
    /// Check or print the configuration, without a server
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// Look up Config Connector's service mappings
    #[command(subcommand)]
    Mappings(mappings::MappingsCommand),
    /// Bring a resource's stored objects to its present version, media type and encryption key
    Rewrite(rewrite::RewriteArgs),
    /// Move a resource, while it is in use, to where the configuration wants it
    Move(moves::MoveArgs),
    /// Show where each resource is stored, or settle one that is blocked
    Placement(placement::PlacementArgs),
    /// Print the steps that point kube-apiserver at etcd itself again, and change nothing
    Leave(leave::LeaveArgs),
    /// Save a running server's whole installation, or one embedded cluster, to a file
    Backup(backup::BackupArgs),
    /// Fill empty clusters from a backup, without a server
    Restore(restore::RestoreArgs),
    /// Copy a stopped cluster from etcd or kine into an empty cluster, without a server
    Import(import::ImportArgs),
    /// Let an installation that has had an AuthorizationPolicy run without one, given its configuration
    ForgetPolicy(forget_policy::ForgetPolicyArgs),
    /// Print objects
    Get(get::GetArgs),
    /// Print objects, and then each change to them
    Watch(watch::WatchArgs),
    /// Create or update the objects in files
    Apply(apply::ApplyArgs),
    /// Delete objects by name, by selector or by file
    Delete(delete::DeleteArgs),
    /// Show what fills the clusters: live bytes, history, objects and writes
    Top(top::TopArgs),
    /// Forget a cluster's history, and give a full etcd its space back
    Compact(compact::CompactArgs),
    /// Show an object's retained versions, who wrote them, and what each changed
    History(history::HistoryArgs),
    /// List the objects that have been deleted or changed since a snapshot
    Diff(diff::DiffArgs),
    /// Bring deleted objects back whole, from the history or from a snapshot
    Undelete(undelete::UndeleteArgs),
    /// List the server's resource types
    #[command(alias = "api-resources")]
    Resources(catalog::ResourcesArgs),
    /// List the server's storage endpoints; the exit status is 1 if one is unhealthy
    Backends(catalog::CommonArgs),
    /// Print a kubeconfig for the server's --http-listen
    Kubeconfig(kubeconfig::KubeconfigArgs),
    /// Print a script that completes commands and flags in a shell
    Completion { shell: clap_complete::Shell },
}

/// Runs the `stowage` command with the arguments of this process.
pub fn main() -> ExitCode {
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(error) if error.use_stderr() && logs::arguments_ask_for_json() => {
            logs::json_error(error.to_string().trim_end());
            return ExitCode::from(2);
        }
        Err(error) => error.exit(),
    };
    let log_format = if let Command::Serve(args) = &command { args.log_format() } else { LogFormat::Text };
    logs::start(log_format);
    let result = match command {
        Command::Serve(args) => log_queue::during(|| run_on(args.threads(), async || server::serve(args).await)),
        Command::Explain(args) => block_on(async || explain::explain(args).await),
        Command::Config(command) => config::run(command),
        Command::Mappings(command) => block_on(async || mappings::mappings(command).await),
        Command::Rewrite(args) => block_on(async || rewrite::rewrite(args).await),
        Command::Placement(args) => block_on(async || placement::run(args).await),
        Command::Move(args) => block_on(async || moves::relocate(args).await),
        Command::Leave(args) => block_on(async || leave::leave(args).await),
        Command::Backup(args) => block_on(async || backup::backup(args).await),
        Command::Restore(args) => block_on(async || restore::restore(args).await),
        Command::Import(args) => block_on(async || import::import(args).await),
        Command::ForgetPolicy(args) => block_on(async || forget_policy::forget_policy(args).await),
        Command::Get(args) => run_on(NonZeroUsize::MIN.saturating_add(1), async || get::get(args).await),
        Command::Watch(args) => block_on(async || watch::watch(args).await),
        Command::Apply(args) => block_on(async || apply::apply(args).await),
        Command::Delete(args) => block_on(async || delete::delete(args).await),
        Command::Top(args) => block_on(async || top::top(args).await),
        Command::Compact(args) => block_on(async || compact::compact(args).await),
        Command::History(args) => block_on(async || history::history(args).await),
        Command::Diff(args) => block_on(async || diff::diff(args).await),
        Command::Undelete(args) => block_on(async || undelete::undelete(args).await),
        Command::Resources(args) => block_on(async || catalog::resources(args).await),
        Command::Backends(args) => block_on(async || catalog::backends(args).await),
        Command::Kubeconfig(args) => block_on(async || kubeconfig::kubeconfig(args).await),
        Command::Completion { shell } => completion(shell),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    if matches!(error.exit, Exit::Failure | Exit::Usage) {
        match log_format {
            LogFormat::Text => output::complain(&error),
            LogFormat::Json => logs::json_error(&error.message),
        }
    }
    match error.exit {
        Exit::Unread => ExitCode::SUCCESS,
        Exit::Failure | Exit::Reported => ExitCode::FAILURE,
        Exit::Usage => ExitCode::from(2),
    }
}

fn completion(shell: clap_complete::Shell) -> Result<(), Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "stowage", &mut script);
    print(&String::from_utf8_lossy(&script))
}

fn block_on(work: impl AsyncFnOnce() -> Result<(), Error> + Send) -> Result<(), Error> {
    run_on(NonZeroUsize::MIN, work)
}

/// Handing a call from thread to thread costs as much as the call, so a single thread has a runtime that never does.
fn run_on(threads: NonZeroUsize, work: impl AsyncFnOnce() -> Result<(), Error> + Send) -> Result<(), Error> {
    let mut runtime = if threads.get() == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = runtime.worker_threads(threads.get()).enable_all().thread_stack_size(STACK_BYTES).build();
    let runtime = runtime.map_err(Error::new)?;
    // Unhandled, it would end the process at a file size limit. Now the write fails, as on a full disk.
    let _file_too_large = runtime.block_on(async { signal(SignalKind::from_raw(SIGXFSZ)) });
    thread::scope(|scope| {
        let main = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || runtime.block_on(work()));
        main.map_err(Error::new)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
