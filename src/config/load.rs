//! Reads all documents, and puts together what their handlers have taken from them.

use std::path::PathBuf;

use super::config_maps::FromCluster;
use super::diagnostic::{Diagnostic, Diagnostics, Report};
use super::handlers::{self, Draft, Kept};
use super::inputs::Inputs;
use super::snapshot::Snapshot;
use super::{crds, document, files, flags, from_cluster, skipped};
use crate::catalog::builtin;

#[derive(Debug)]
pub struct Loaded {
    pub snapshot: Snapshot,
    pub warnings: Vec<Diagnostic>,
    /// The files that the configuration names, beyond `Inputs::paths`. A change to one calls for a reload.
    pub watched: Vec<PathBuf>,
}

pub fn load(inputs: &Inputs) -> Result<Loaded, Diagnostics> {
    load_with(inputs, &[])
}

/// May be called again: standard input and pipes are read once, and kept.
pub fn load_with(inputs: &Inputs, from_cluster: &[FromCluster]) -> Result<Loaded, Diagnostics> {
    load_into(Draft::default(), inputs, from_cluster).map(|(loaded, _)| loaded)
}

pub(super) fn load_into(
    mut draft: Draft,
    inputs: &Inputs,
    from_cluster: &[FromCluster],
) -> Result<(Loaded, Kept), Diagnostics> {
    draft.server.memory = inputs.memory;
    let (mut local, mut report) = (from_cluster::Local::default(), Report::default());
    let files: Vec<_> = inputs.paths.iter().flat_map(|path| files::expand(path, &mut report)).collect();
    document::for_all(&files, &mut report, crds::compile_ahead, |document, compiled, report| {
        local.note(document);
        draft.crds.ahead = compiled;
        handlers::dispatch(document, &mut draft, report);
    });
    draft.crds.ahead = None;
    from_cluster.iter().for_each(|source| local.read_beneath(source, &mut draft, &mut report));
    let (mappings, mut catalog) = draft.mappings.add_to(draft.crds.into_catalog(), &mut report);
    let flags = flags::Settings::read(&inputs.flags, &draft.kubeadm, &mut report);
    builtin::serve_only(&mut catalog, |name, version| flags.runtime_config.serves(name, version));
    skipped::check(inputs, flags.encryption_file(), &mut report);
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
    let deferred_warnings = warnings.iter().filter(|it| it.unless_stored.is_some()).cloned().collect();
    let snapshot = Snapshot { catalog, rules, mappings, server, policy, deferred_warnings };
    Ok((Loaded { snapshot, warnings, watched }, draft.kept.unwrap_or_default()))
}
