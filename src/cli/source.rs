//! Where a command that only reads gets its objects: from a server, or from a file through one in this process.

use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::Error;
use super::client::{Client, ClientArgs};
use super::configuration::ConfigurationArgs;
use super::progress::during;
use crate::api::objects;
use crate::config::{Inputs, MemoryFlags};
use crate::control::{Control, Options};
use crate::keyspace::Access;
use crate::server::Telemetry;

#[derive(clap::Args)]
pub struct SourceArgs {
    /// Call no server, but read this etcd snapshot, member's database file or backup. Give its keys and any further CRDs with -c
    #[arg(long, value_name = "FILE", conflicts_with = "server")]
    snapshot: Option<PathBuf>,
    #[command(flatten)]
    pub client: ClientArgs,
    #[command(flatten)]
    configuration: ConfigurationArgs,
}

impl SourceArgs {
    pub async fn connect(&self) -> Result<Client, Error> {
        match &self.snapshot {
            Some(file) => during("reading the file", open(file, &self.configuration)).await,
            None if self.configuration.is_given() => {
                Err(Error::usage("a server has its own configuration: that is only for --snapshot"))
            }
            None => self.client.connect().await,
        }
    }
}

/// It has no listener and no layers, so the configuration's policy and addresses count for nothing.
async fn open(file: &Path, configuration: &ConfigurationArgs) -> Result<Client, Error> {
    let memory = MemoryFlags { watch_cache: Some(0), budget: None };
    let inputs = Inputs { snapshot: Some(file.into()), memory, ..configuration.inputs() };
    let (access, abandoned, stopping) = (Access::ReadOnly, Vec::new(), CancellationToken::new());
    let options =
        Options { inputs, access, from_cluster: None, abandoned, has_etcd_listener: false, is_standalone: false };
    let control = Control::start(options, &TaskTracker::new(), &stopping).await.map_err(Error::new)?;
    let telemetry = Telemetry::start(&control, Vec::new(), false).map_err(Error::new)?;
    let services = objects::services(&control, &[], &telemetry, &stopping).map_err(|never| match never {});
    Ok(Client::in_process(BoxCloneSyncService::new(services)))
}
