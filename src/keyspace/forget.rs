//! Removes our own records from a cluster, and nothing else.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::error::Error;
use super::pool::Pool;
use super::records::{FORMAT, Fence, Placement};
use super::table::PrefixTable;
use crate::backend::{Cluster, Expect, Guard};

pub struct Forgotten {
    pub keys: Vec<String>,
    /// What only those records know.
    pub losses: BTreeSet<String>,
}

/// Deletes nothing in a dry run, or if something would be lost and that is not `forced`.
pub async fn forget(
    pool: &Pool,
    table: &PrefixTable,
    cluster: &Arc<Cluster>,
    dry_run: bool,
    is_forced: bool,
) -> Result<Forgotten, Error> {
    let open = pool.open(cluster)?;
    let (records, mut losses) = (open.list(&table.root).await?.1, BTreeSet::new());
    for (key, record) in &records {
        let (folder, name) = key.split_once('/').unwrap_or((key, ""));
        let elsewhere =
            |it: Placement| table.cluster_of(&it.assignment.location) != Some(cluster) || it.assignment.offset != 0;
        losses.extend(match folder {
            "placements" if record.decode(FORMAT).ok().is_none_or(elsewhere) => {
                Some(format!("the place and the versions of {name}"))
            }
            "fences" => match record.decode::<Fence>(FORMAT) {
                Ok(Fence::Open { assignment }) if assignment.offset == 0 && *cluster == table.default => None,
                _ => Some(format!("whether /{name}/ is served or is an old copy")),
            },
            "resources" => Some(format!("the registration of {name}")),
            "encryption" => Some(format!("whether {name} is encrypted")),
            "import" => Some("the versions of the imported objects, and whether all have arrived".to_owned()),
            "access" => Some("that there has been an AuthorizationPolicy".to_owned()),
            _ => None,
        });
    }
    if !dry_run && (is_forced || losses.is_empty()) {
        // That is where a kube-apiserver that comes through us shows.
        if table.default.exists() {
            pool.open(&table.default)?;
        }
        pool.check_own_write(cluster, b"").await?;
        // The placements go before the fences, so that an interrupted run leaves nothing blocked.
        for (key, record) in records.iter().rev() {
            let seen = Guard { key: format!("{}{key}", table.root).into(), expect: Expect::Modified(record.revision) };
            let is_in_use =
                || Error::Conflict(format!("{key} has just been written: stop every server, and run this again"));
            open.swap(&seen, None).await?.ok_or_else(is_in_use)?;
        }
    }
    Ok(Forgotten { keys: records.into_keys().map(|key| format!("{}{key}", table.root)).collect(), losses })
}
