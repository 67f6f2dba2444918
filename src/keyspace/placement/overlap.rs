//! Keeps one keyspace's keys out of another's. The configuration's own check sees only where they should be.

use super::resolver::Resolver;
use crate::keyspace::error::Error;
use crate::keyspace::location::OpenLocation;
use crate::keyspace::records::{FORMAT, Fence};
use crate::keyspace::table::KeyspaceSpec;

/// Why the keyspace cannot have these keys, if they lie inside or around those that another has now.
pub async fn overlap(resolver: &Resolver, spec: &KeyspaceSpec, at: &OpenLocation) -> Result<Option<String>, Error> {
    Ok(live_among(resolver, &nested_fences(resolver, at).await?, spec, at))
}

/// The same, or if they lie inside or around an old copy, whose keys could then not be told from theirs.
pub async fn obstacle(resolver: &Resolver, spec: &KeyspaceSpec, at: &OpenLocation) -> Result<Option<String>, Error> {
    let (fences, directory) = (nested_fences(resolver, at).await?, &at.location.directory);
    if let Some(why) = live_among(resolver, &fences, spec, at) {
        return Ok(Some(why));
    }
    for other in fences.iter().filter(|it| matches!(it, Fence::MovedTo { .. })).map(|it| it.assignment().stored_as()) {
        for copy in resolver.record(other).await?.content.into_iter().flat_map(|it| it.old_copies) {
            if copy.directory.path() != directory.path()
                && directory.overlaps(&copy.directory.path())
                && let Some(old) =
                    resolver.open_old_copy(&copy)?.filter(|it| it.cluster.settings == at.cluster.settings)
                && old.has_keys().await?
            {
                let advice = format!("`stowage move {other} --cleanup` must come first");
                return Ok(Some(format!("{} overlaps an old copy of {other}; {advice}", at.location)));
            }
        }
    }
    Ok(None)
}

async fn nested_fences(resolver: &Resolver, at: &OpenLocation) -> Result<Vec<Fence>, Error> {
    let key = &at.fence_key;
    let inner = at.cluster.list(&format!("{key}/")).await?.1;
    let mut fences = Vec::from_iter(inner.values().filter_map(|record| record.decode::<Fence>(FORMAT).ok()));
    for (end, _) in key.match_indices('/').filter(|(end, _)| *end >= resolver.table.fences().len()) {
        fences.extend(at.cluster.get::<Fence>(&key[..end]).await?.content);
    }
    Ok(fences)
}

fn live_among(resolver: &Resolver, fences: &[Fence], spec: &KeyspaceSpec, at: &OpenLocation) -> Option<String> {
    let mut owners =
        fences.iter().filter(|it| !matches!(it, Fence::MovedTo { .. })).map(|it| it.assignment().stored_as());
    let other = owners.find(|owner| resolver.table.is_anothers(spec, owner))?;
    Some(format!("{} overlaps the keys that {other} has now; `stowage move {other}` must come first", at.location))
}
