//! What a write does to the ownership of fields.

use std::sync::LazyLock;

use super::entries::{self, Entries, Entry, MANAGED_FIELDS, Operation};
use super::version::{Fault, ManagedVersion};
use super::writer::Writer;
use super::{cap, scale};
use crate::object::json::{self, Map, Value};
use crate::object::{Status, meta};
use crate::registry::subresource::{Subresource, reserved_paths};
use crate::schema::fields::{Difference, Duplicates, FieldSet, same_members};

/// What nobody owns. `metadata` itself is among them, but not all that is in it.
pub(super) static UNOWNED: LazyLock<FieldSet> = LazyLock::new(|| {
    let in_metadata =
        ["name", "namespace", "creationTimestamp", "selfLink", "uid", "generation", MANAGED_FIELDS, "resourceVersion"];
    let mut fields = FieldSet::default();
    ["apiVersion", "kind", "metadata"].into_iter().for_each(|name| fields.add(FieldSet::of_path(&[name])));
    in_metadata.into_iter().for_each(|name| fields.add(FieldSet::of_path(&["metadata", name])));
    fields
});

impl Writer<'_> {
    /// Sets the managed fields of `changed`, for a create (without `before`), a replacement or a patch.
    /// Both are the subresource's documents, in the endpoint's version.
    pub async fn track(&self, before: Option<&Map>, changed: &mut Map) -> Result<(), Status> {
        let mut entries = self.entries_to_go_by(before, changed);
        // An object without entries is not tracked until it is applied to.
        if before.is_some() && entries.is_empty() {
            return Ok(());
        }
        let empty = if before.is_none() { self.endpoint.zero_value() } else { Map::new() };
        let before = before.unwrap_or(&empty);
        let recorded = match self.subresource {
            Subresource::Scale(_) => {
                self.record(&scale::replicas_only(before), &scale::replicas_only(changed), &mut entries).await
            }
            _ => self.record(before, changed, &mut entries).await,
        };
        match recorded {
            Ok(()) => entries.store(changed),
            // Or a wrong type in a field that is ignored would take a subresource's paths from their managers.
            Err(Fault::Misshapen(_)) if !self.endpoint.resource().own_subresources.is_empty() => {
                json::copy_member(meta::of_mut(changed), meta::of(before), MANAGED_FIELDS);
            }
            // As in Kubernetes, the write goes on to validation, and the object is no longer tracked.
            Err(Fault::Misshapen(why)) => tracing::debug!("managed fields are dropped: {why}"),
            Err(Fault::Failed(status)) => return Err(status),
        }
        Ok(())
    }

    /// Takes the request's own entries out of `changed`. They count on the main resource, if they are well-formed.
    fn entries_to_go_by(&self, before: Option<&Map>, changed: &mut Map) -> Entries {
        let given = entries::take(changed);
        let stored = before.and_then(entries::of);
        if given.as_ref() == stored {
            return Entries::read(given).unwrap_or_default();
        }
        let given = given.filter(|_| matches!(self.subresource, Subresource::Main)).and_then(Entries::parse);
        given.or_else(|| Entries::read(stored.cloned())).unwrap_or_default()
    }

    /// Gives this manager what differs between `old` and `new`, and takes it from the others.
    pub(super) async fn record(&self, old: &Map, new: &Map, entries: &mut Entries) -> Result<(), Fault> {
        let version = self.own_version();
        version.check(old, Duplicates::Allowed)?;
        version.check(new, Duplicates::Allowed)?;
        let versions = self.reconcile(entries);
        let mut differences = self.differences(old, new, &versions, Operation::Update).await?;
        entries.give_up(&differences);
        let mut gained = differences.swap_remove(0).1.changed;
        gained.subtract(&UNOWNED);
        if !gained.is_empty() {
            let entry = entries.find_or_add(self.identity(Operation::Update, &version));
            entry.fields.add(gained);
            entry.set_time(self.now);
        }
        entries.drop_empty();
        cap::merge_oldest_updates(entries);
        Ok(())
    }

    pub(super) fn identity<'a>(&'a self, operation: Operation, version: &'a ManagedVersion) -> entries::Identity<'a> {
        let manager = if self.manager.is_empty() { "unknown" } else { self.manager };
        entries::Identity {
            manager,
            operation,
            api_version: version.api_version(),
            subresource: self.subresource.name(),
        }
    }

    /// Fits the entries to today's schemas, and drops those of versions that are gone.
    /// Those of a version that only kube-apiserver can convert stay as they are.
    /// Gives the versions that they speak, the request's own first.
    pub(super) fn reconcile(&self, entries: &mut Entries) -> Vec<ManagedVersion> {
        let mut versions = vec![self.own_version()];
        entries.0.retain_mut(|entry| {
            if !versions.iter().any(|version| entry.speaks(version)) {
                versions.extend(self.other_version(entry.identity().api_version));
            }
            let version = versions.iter().find(|version| entry.speaks(version));
            version.inspect(|version| version.shape().reconcile(&mut entry.fields)).is_some()
                || self.endpoint.resource().is_unconvertible(entry.identity().api_version)
        });
        versions
    }

    /// The change, as it looks in each version. An update does without those whose webhook fails, so their entries stay
    /// as they are. An apply needs them all to find its conflicts.
    pub(super) async fn differences<'d>(
        &self,
        old: &Map,
        new: &Map,
        versions: &'d [ManagedVersion],
        operation: Operation,
    ) -> Result<Vec<(&'d ManagedVersion, Difference)>, Fault> {
        let (mut differences, is_alike) =
            (Vec::with_capacity(versions.len()), self.looks_alike_in_all_versions(old, new));
        let mut has_failed = false;
        for version in versions {
            let seen_in = if is_alike { &versions[0] } else { version };
            if has_failed && self.conversion(seen_in).is_some() {
                continue;
            }
            let both = async { Ok((self.translate(old, seen_in).await?, self.translate(new, seen_in).await?)) };
            match both.await {
                Ok((old, new)) => differences.push((version, seen_in.shape().compare(&old, &new))),
                Err(Fault::Failed(_)) if operation == Operation::Update => has_failed = true,
                Err(fault) => return Err(fault),
            }
        }
        // Kubernetes leaves them out only in the request's own version.
        if let Some((_, own)) = differences.first_mut() {
            self.leave_out_foreign_fields(&mut own.changed);
            self.leave_out_foreign_fields(&mut own.removed);
        }
        Ok(differences)
    }

    /// What the subresource cannot change is neither gained nor taken through it.
    pub(super) fn leave_out_foreign_fields(&self, fields: &mut FieldSet) {
        let below = |fields: &FieldSet, path: &[String]| {
            let mut part = fields.clone();
            part.keep_tree(&Vec::from_iter(path.iter().map(String::as_str)));
            part
        };
        if matches!(self.subresource, Subresource::Main | Subresource::Status) {
            reserved_paths(self.endpoint.resource()).for_each(|path| fields.subtract(&below(fields, path)));
        }
        match self.subresource {
            Subresource::Own(own) => {
                let all = std::mem::take(fields);
                own.paths.iter().for_each(|path| fields.add(below(&all, path)));
            }
            Subresource::Main if self.endpoint.form().version().has_status => fields.remove_tree("status"),
            Subresource::Main | Subresource::Scale(_) => {}
            Subresource::Status => fields.remove_tree("spec"),
            Subresource::Finalize if self.endpoint.is_namespaces() => {
                let mut in_spec = fields.clone();
                in_spec.keep_tree(&["spec", "finalizers"]);
                fields.keep_tree(&["metadata", "finalizers"]);
                fields.add(in_spec);
            }
            Subresource::Finalize => fields.keep_tree(&["metadata", "finalizers"]),
        }
    }
}

impl Entry {
    pub(super) fn speaks(&self, version: &ManagedVersion) -> bool {
        json::text(&self.header, "apiVersion") == version.api_version()
    }
}

impl Entries {
    pub(super) fn give_up(&mut self, differences: &[(&ManagedVersion, Difference)]) {
        for entry in &mut self.0 {
            if let Some((_, difference)) = differences.iter().find(|(version, _)| entry.speaks(version)) {
                entry.fields.subtract(&difference.changed);
                entry.fields.subtract(&difference.removed);
            }
        }
    }
}

/// If `new` differs from `old` only in the times of its entries, gives it those of `old`, so that nothing is written.
pub fn keep_times(old: &Map, new: &mut Map) {
    let [Some(Value::Array(before)), Some(Value::Array(after))] = [old, &*new].map(entries::of) else { return };
    let pairs = || before.iter().zip(after).filter_map(|(before, after)| before.as_object().zip(after.as_object()));
    if before.len() == after.len()
        && pairs().any(|(before, after)| before.get("time") != after.get("time"))
        && same_members(old, new, &["metadata", MANAGED_FIELDS])
        && pairs().all(|(before, after)| same_members(before, after, &["time"]))
    {
        json::copy_member(meta::of_mut(new), meta::of(old), MANAGED_FIELDS);
    }
}
