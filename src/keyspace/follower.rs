//! Follows the placement table, tells the open keyspaces of its changes, and runs the [`Reconciler`].

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::cluster::Record;
use super::error::Error;
use super::keyspaces::Keyspaces;
use super::placement::{Placements, Resolver};
use super::reconcile::Reconciler;
use super::records::FORMAT;
use super::table::PrefixTable;
use crate::backend::{self, KeyRange, Update};

/// A burst of claims or of CRDs costs a few passes, not one each.
const REST: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(2);
/// How soon a change that no watch shows is noticed without a call, such as a cluster that has come back blank.
const RESYNC: Duration = Duration::from_secs(30);

/// The names whose records have changed since the reconciler's last pass.
type Recorded = Mutex<BTreeSet<String>>;

impl Keyspaces {
    /// Runs until it is dropped.
    pub async fn follow(&self) {
        let recorded = Recorded::default();
        tokio::join!(self.follow_table(&recorded), self.reconcile(&recorded));
    }

    async fn follow_table(&self, recorded: &Recorded) {
        let (mut tables, mut last_error) = (self.shared.table.subscribe(), None);
        loop {
            let resolver = self.shared.resolver();
            let is_elsewhere =
                |it: &Arc<PrefixTable>| (&it.default, &it.root) != (&resolver.table.default, &resolver.table.root);
            let Err(error) = tokio::select! {
                biased;
                _ = async { tables.wait_for(is_elsewhere).await.map(drop) } => continue,
                ended = self.mirror(&resolver, recorded, &mut last_error) => ended,
            };
            // The default cluster may have been restored.
            if self.shared.placements.borrow().is_some() && last_error.is_none() {
                self.shared.inventories.forget();
            }
            if last_error.replace(error.clone()).as_ref() != Some(&error)
                && error.of_backend() != Some(&backend::Error::Compacted)
            {
                tracing::warn!("cannot follow the placements: {error}");
            }
            sleep(REST * 5).await;
        }
    }

    async fn mirror(
        &self,
        resolver: &Resolver,
        recorded: &Recorded,
        last_error: &mut Option<Error>,
    ) -> Result<Infallible, Error> {
        let (default, folder) = (resolver.default_cluster()?, resolver.table.placements());
        let (revision, all) = resolver.all_records().await?;
        let names = Vec::from_iter(all.keys().cloned());
        let before = self.shared.placements.send_replace(Some(all));
        recorded.lock().extend(before.into_iter().flat_map(Placements::into_keys).chain(names.clone()));
        names.iter().for_each(|name| self.note_change(name));
        let mut watch = default
            .backend
            .watch(KeyRange::under(folder.as_bytes()), revision)
            .await
            .map_err(|it| default.error(it))?;
        *last_error = None;
        loop {
            let Update::Changes(changes) = watch.next().await.map_err(|error| default.error(error))? else { continue };
            for change in changes {
                let name = String::from_utf8_lossy(change.key.get(folder.len()..).unwrap_or_default());
                let placement =
                    change.value.and_then(|value| Record { revision: change.revision, value }.decode(FORMAT).ok());
                self.shared.placements.send_modify(|all| match (all.get_or_insert_with(Placements::new), placement) {
                    (all, Some(placement)) => drop(all.insert(name.to_string(), placement)),
                    (all, None) => drop(all.remove(&*name)),
                });
                recorded.lock().insert(name.to_string());
                self.note_change(&name);
            }
        }
    }

    fn note_change(&self, name: &str) {
        (self.on_change)(name);
        for keyspace in self.open.lock().get(name).into_iter().flatten().filter_map(Weak::upgrade) {
            tokio::spawn(async move { keyspace.check().await });
        }
    }

    /// Nothing can stop one that has gone back to its old flags, but the operator can be told.
    async fn report_direct_kube_apiserver(&self) {
        let (all, default) = (&self.pool().kube_apiservers, self.shared.resolver().table.default.clone());
        let has_moved =
            self.shared.placements.borrow().iter().flatten().any(|(_, it)| !it.assignment.earlier.is_empty());
        if all.is_admitting()
            && has_moved
            && let Ok(Some(sign)) = all.direct_sign(&default, b"").await
        {
            tracing::error!(
                "a kube-apiserver uses cluster {} directly ({sign}), so it misses the resources that have moved: point \
                 it at stowage",
                default.name
            );
        }
    }

    async fn reconcile(&self, recorded: &Recorded) {
        let (mut tables, mut mirror) = (self.shared.table.subscribe(), self.shared.placements.subscribe());
        let (mut reconciler, mut resync) = (Reconciler::default(), Instant::now() + RESYNC);
        loop {
            tables.mark_unchanged();
            let (resolver, has_placements, mut is_whole) =
                (self.shared.resolver(), mirror.borrow_and_update().is_some(), true);
            if has_placements {
                let recorded = std::mem::take(&mut *recorded.lock());
                let pending;
                (pending, is_whole) = reconciler.pass(&resolver, recorded).await;
                let before = self.pending.send_replace(pending.clone());
                for (name, (at, configured)) in pending.iter().filter(|(name, it)| before.get(*name) != Some(it)) {
                    tracing::warn!(
                        "a move is pending: {name} is served from {at}, and configured to be at {configured}; `stowage move \
                         {name}` takes it there"
                    );
                }
                let blocked = Vec::from_iter(self.shared.blocked.lock().keys().cloned());
                blocked.iter().for_each(|name| self.note_change(name));
                self.shared.reconciled.send_replace(Some(resolver.table));
            }
            sleep(REST).await;
            tokio::select! {
                _ = tables.changed() => {}
                _ = mirror.changed() => {}
                () = sleep(RETRY), if !is_whole => {}
                () = sleep_until(resync) => {
                    resync = Instant::now() + RESYNC;
                    self.shared.inventories.refresh(self.pool(), &self.shared.resolver().table).await;
                    reconciler.forget();
                    let _ = timeout(RETRY, self.report_direct_kube_apiserver().boxed()).await;
                }
            }
        }
    }
}
