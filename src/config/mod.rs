//! Documents and flags to a validated snapshot. Loading goes on after an error, so that all are reported at once.

mod conversions;
mod crds;
mod diagnostic;
mod document;
mod encryption;
mod encryption_names;
pub mod files;
mod flags;
mod from_cluster;
mod handlers;
mod kubeadm;
mod mappings;
mod pieces;
pub mod server;
mod storage;
mod stored;
#[cfg(test)]
mod tests;
mod view;

use std::path::PathBuf;
use std::sync::Arc;

pub use crds::read_crds_again;
pub use diagnostic::{Diagnostic, Diagnostics};
pub use flags::{Flag, Flags};
pub use from_cluster::{CONFIG_MAPS, FromCluster};
pub use view::{ViewOptions, defaults, view};

use crate::catalog::Catalog;
use crate::catalog::mappings::Mappings;
use crate::object::GroupResource;
use crate::object::json::Value;
use crate::routing::{Route, Rules, UnknownResource};
use diagnostic::Report;

pub const DEFAULT_DATA_DIR: &str = "./stowage-data";

/// Where the configuration comes from.
#[derive(Clone, Debug)]
pub struct Inputs {
    /// Each is a file, a directory, or `-` for standard input.
    pub paths: Vec<PathBuf>,
    /// Where embedded clusters without a path keep their files.
    pub data_dir: PathBuf,
    /// kube-apiserver's, which beat the files.
    pub flags: Flags,
}

impl Default for Inputs {
    fn default() -> Self {
        Self { paths: Vec::new(), data_dir: DEFAULT_DATA_DIR.into(), flags: Flags::default() }
    }
}

/// All that a request needs of the configuration. Immutable.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub catalog: Catalog,
    pub rules: Rules,
    pub mappings: Mappings,
    pub server: Arc<server::ServerConfiguration>,
    /// `None` allows everything.
    pub policy: Option<Arc<server::Policy>>,
}

impl Snapshot {
    pub fn route(&self, name: &GroupResource) -> Result<Route, UnknownResource> {
        let route = self.rules.route(&self.catalog, name)?;
        Ok(Route { configs: self.mappings.of_kind(&name.group, &route.requested.kind).cloned(), ..route })
    }
}

#[derive(Debug)]
pub struct Loaded {
    pub snapshot: Snapshot,
    pub warnings: Vec<Diagnostic>,
    /// The files that the configuration names, beyond `Inputs::paths`. A change to one calls for a reload.
    pub watched: Vec<PathBuf>,
}

/// What the handlers have taken from the documents so far.
#[derive(Default)]
struct Draft {
    /// The documents themselves, only for a view.
    kept: Option<Kept>,
    conversions: conversions::Declared,
    crds: crds::Declared,
    kubeadm: kubeadm::Declared,
    mappings: mappings::Declared,
    server: server::Declared,
    storage: Option<storage::Declared>,
    encryption: Option<encryption::Declared>,
}

/// The files that `-c` stands for at this moment. Blocks.
pub fn files_of(inputs: &Inputs) -> Vec<PathBuf> {
    let files = inputs.paths.iter().flat_map(|path| files::expand(path, &mut Report::default()));
    files.filter_map(|file| if let files::File::Path(path) = file { Some(path) } else { None }).collect()
}

/// Each with the group of its handler.
type Kept = Vec<(&'static str, Value)>;

pub fn load(inputs: &Inputs) -> Result<Loaded, Diagnostics> {
    load_with(inputs, &[])
}

/// May be called again: standard input and pipes are read once, and kept.
pub fn load_with(inputs: &Inputs, from_cluster: &[FromCluster]) -> Result<Loaded, Diagnostics> {
    load_into(Draft::default(), inputs, from_cluster).map(|(loaded, _)| loaded)
}

fn load_into(mut draft: Draft, inputs: &Inputs, from_cluster: &[FromCluster]) -> Result<(Loaded, Kept), Diagnostics> {
    let (mut local, mut report) = (from_cluster::Local::default(), Report::default());
    let files: Vec<_> = inputs.paths.iter().flat_map(|path| files::expand(path, &mut report)).collect();
    document::for_all(&files, &mut report, crds::compile_ahead, |document, compiled, report| {
        local.note(document);
        draft.crds.ahead = compiled;
        handlers::dispatch(document, &mut draft, report);
    });
    draft.crds.ahead = None;
    from_cluster.iter().for_each(|source| local.read_beneath(source, &mut draft, &mut report));
    let (mappings, catalog) = draft.mappings.add_to(draft.crds.into_catalog(), &mut report);
    let flags = flags::Settings::read(&inputs.flags, &draft.kubeadm, &mut report);
    let mut rules = draft.storage.unwrap_or_default().into_rules(inputs, &flags, &catalog, &mut report);
    if let (Some(rules), Some(encryption)) = (&mut rules, flags.encryption(draft.encryption, &mut report)) {
        encryption.add_to(rules, &catalog, &mut report);
        flags.sign(&mut rules.encryption);
    }
    if let Some(rules) = &mut rules {
        rules.conversions = draft.conversions.into_conversions(&catalog, rules, &mut report);
    }
    let (server, policy) = draft.server.finish(&catalog, &mut report);
    let (rules, warnings) = report.finish(rules)?;
    let mut watched: Vec<_> = rules.clusters.iter().flat_map(|cluster| cluster.login_files()).collect();
    watched.extend(flags.encryption_file().cloned());
    let snapshot = Snapshot { catalog, rules, mappings, server, policy };
    Ok((Loaded { snapshot, warnings, watched }, draft.kept.unwrap_or_default()))
}
