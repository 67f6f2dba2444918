//! Keeps the catalog in step with the CRDs that are stored in the cluster, through one watch.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use super::backoff::Backoff;
use super::definitions::Definitions;
use super::placements::Placements;
use super::stored_crds::{CrdProgress, compile_all, list};
use crate::codec::Form;
use crate::object::{CRDS, ResourceVersion, Selector, Status};
use crate::store::{Event, KeyScope, Query, WatchStart};

pub async fn follow(definitions: Arc<Definitions>) {
    let _following = definitions.crds_unfollowed.clone().drop_guard();
    if definitions.stores.keyspaces.table().default.is_snapshot()
        && let Err(why) = Placements(definitions.clone()).locate_patiently(CRDS).await
    {
        tracing::warn!("only the CRDs from -c are known: {why}");
        return definitions.note_crds_through(ResourceVersion(1));
    }
    let mut backoff = Backoff::new("the stored CRDs");
    loop {
        let Err(error) = follow_until_error(&definitions, &mut backoff).await;
        if !definitions.has_all_crds() {
            definitions.crds.send_replace(CrdProgress::Failing(error.to_string()));
        }
        backoff.after(&error).await;
    }
}

async fn follow_until_error(definitions: &Definitions, backoff: &mut Backoff) -> Result<Infallible, Status> {
    let crds = definitions.registry(CRDS).await?;
    let form = Form::new(&crds.resource, &crds.resource.storage_version);
    let form = form.ok_or_else(|| Status::internal("CRDs have no storage version"))?;
    let query = Query { key_scope: KeyScope::All, selector: Selector::default(), form };
    let known = definitions.sources().await.stored.crds.clone();
    let (version, all) = list(&crds, query.clone(), known).await?;
    definitions.replace_crds(all).await?;
    definitions.note_crds_through(version);
    let mut watch = crds.store.watch(query, WatchStart::After(version), Default::default()).await?;
    loop {
        let batch = watch.next().await?;
        backoff.reset();
        let mut last_states = BTreeMap::new();
        for event in batch.events {
            match event {
                Event::Added(object) | Event::Modified(object, _) => {
                    last_states.insert(object.name().to_owned(), Some(object))
                }
                Event::Deleted(object) => last_states.insert(object.name().to_owned(), None),
                Event::Bookmark(_) | Event::InitialEventsEnd(_) => None,
            };
        }
        let compiled = compile_all(&crds, last_states.values().flatten().cloned().collect());
        let compiled = compiled.await.map_err(Status::internal)?;
        let gone = last_states.into_keys().map(|name| (name, None));
        definitions
            .change_crds(gone.chain(compiled.into_iter().map(|(name, crd)| (name, Some(crd)))).collect())
            .await?;
        definitions.note_crds_through(batch.resume_after.unwrap_or(version));
    }
}
