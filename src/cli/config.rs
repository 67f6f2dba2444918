//! `stowage config`: checks and prints the configuration, without a server and without a connection.

use super::configuration::ConfigurationArgs;
use super::memory::MemoryArgs;
use super::output::{counted, warn};
use super::{Error, print};
use crate::config::{self, Inputs, ViewOptions};
use crate::server::Listener;

#[derive(clap::Subcommand)]
pub enum ConfigCommand {
    /// Report every error and warning; the exit status is 1 if there is an error
    Check {
        /// Fail on a warning too
        #[arg(long)]
        strict: bool,
        #[command(flatten)]
        configuration: ConfigurationArgs,
    },
    /// Print the effective configuration, as documents that load to the same routes
    View {
        /// Print the encryption keys; without them, a view that has any is refused by `-c`
        #[arg(long)]
        show_secrets: bool,
        /// Leave out CustomResourceDefinitions, Conversions and ServiceMappings
        #[arg(long)]
        no_catalog: bool,
        #[command(flatten)]
        memory: MemoryArgs,
        #[command(flatten)]
        configuration: ConfigurationArgs,
    },
    /// Print the configuration that holds where none is given
    Defaults,
}

pub fn run(command: ConfigCommand) -> Result<(), Error> {
    match command {
        ConfigCommand::Check { strict, configuration } => check(&configuration, strict),
        ConfigCommand::View { show_secrets, no_catalog, memory, configuration } => {
            let options = ViewOptions { shows_secrets: show_secrets, omits_catalog: no_catalog };
            let inputs = Inputs { memory: memory.flags(), ..configuration.offline_inputs() };
            let (text, warnings) = config::view(&inputs, options).map_err(Error::new)?;
            warn(&warnings);
            print(&text)
        }
        ConfigCommand::Defaults => print(&config::defaults().map_err(Error::new)?),
    }
}

fn check(configuration: &ConfigurationArgs, strict: bool) -> Result<(), Error> {
    let loaded = config::load(&configuration.inputs()).map_err(|errors| {
        warn(errors.warnings());
        Error::new(errors)
    })?;
    warn(&loaded.warnings);
    let listeners = loaded.snapshot.server.listeners.iter();
    let unfit = listeners.filter_map(|it| Some(format!("the listener {}: {}", it.address, Listener::check(it).err()?)));
    let clusters = loaded.snapshot.rules.clusters.iter();
    let unfit: Vec<_> = unfit
        .chain(clusters.filter_map(|it| Some(format!("cluster {}: {}", it.name, it.check_tls().err()?))))
        .collect();
    if !unfit.is_empty() {
        return Err(Error::new(unfit.join("\n")));
    }
    // Only a warning, since a check often runs where the secrets are not.
    let logins = loaded.snapshot.rules.clusters.iter();
    let logins =
        Vec::from_iter(logins.filter_map(|it| Some(format!("cluster {}: {}", it.name, it.check_login().err()?))));
    warn(&logins);
    let count = loaded.warnings.len() + logins.len();
    let warnings = counted(count, "warning");
    if strict && count > 0 {
        return Err(Error::new(format!("the configuration has {warnings}, and --strict allows none")));
    }
    let declared = loaded.snapshot.catalog.iter().filter(|resource| !resource.is_built_in()).count();
    let (declared, clusters) = (counted(declared, "declared resource"), loaded.snapshot.rules.clusters_in_use().len());
    print(&format!("the configuration is valid: {}, {declared}, {warnings}\n", counted(clusters, "cluster")))
}
