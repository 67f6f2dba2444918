//! Server-side apply: merge, remove what the manager no longer applies, and look for conflicts.

use std::fmt::Write;
use std::iter;

use super::entries::{self, Entries, Entry, MANAGED_FIELDS, Operation};
use super::update::UNOWNED;
use super::version::{Fault, ManagedVersion};
use super::{Writer, last_applied};
use crate::object::json::{self, Map, Value};
use crate::object::status::excerpt;
use crate::object::{Cause, CauseReason, Reason, Status};
use crate::schema::fields::{Difference, Duplicates, FieldSet, same_members};

/// Owns what an untracked object holds when it is first applied to.
const FIRST_MANAGER: &str = "before-first-apply";

impl Writer<'_> {
    /// The merged document with its managed fields, not yet pruned, defaulted or validated. Without `before` it is new.
    pub async fn apply(&self, before: Option<&Map>, applied: &Map, force: bool) -> Result<Map, Status> {
        let version = self.own_version();
        let (api_version, kind) = (json::text(applied, "apiVersion"), json::text(applied, "kind"));
        if (api_version, kind) != (version.api_version(), version.kind()) {
            return Err(Status::bad_request(format_args!(
                "an applied object must have apiVersion {:?} and kind {:?}, not {:?} and {:?}",
                version.api_version(),
                version.kind(),
                excerpt(api_version, 100),
                excerpt(kind, 100),
            )));
        }
        if entries::of(applied).is_some_and(Value::is_array) {
            return Err(Status::bad_request("metadata.managedFields must be nil in an applied object"));
        }
        self.merge(before.unwrap_or(&Map::new()), applied, force).await.map_err(|fault| match fault {
            Fault::Misshapen(why) => {
                Status::new(Reason::InternalError, format_args!("the object cannot be applied {why}"))
            }
            Fault::Failed(status) => status,
        })
    }

    async fn merge(&self, before: &Map, applied: &Map, force: bool) -> Result<Map, Fault> {
        let version = self.own_version();
        let shape = version.shape();
        version.check(applied, Duplicates::Refused)?;
        version.check(before, Duplicates::Allowed)?;
        let mut merged = before.clone();
        let mut entries = Entries::read(entries::take(&mut merged))
            .ok_or_else(|| Status::internal("the stored managedFields are malformed: reset them with [{}]"))?;
        if entries.is_empty() && !before.is_empty() {
            Writer { manager: FIRST_MANAGER, ..*self }.record(&Map::new(), before, &mut entries).await?;
        }
        let mut versions = self.reconcile(&mut entries);
        let identity = self.identity(Operation::Apply, &version);
        let last = entries.remove(identity);
        let mut fields = shape.fields(applied);
        self.leave_out_foreign_fields(&mut fields);
        // This keeps `metadata` itself from going with the last field that is abandoned in it.
        fields.add(FieldSet::of_path(&["metadata", "name"]));

        shape.merge(&mut merged, applied);
        entries::take(&mut merged);
        if let Some(last) = last.as_ref().filter(|last| !(last.speaks(&version) && fields.includes(&last.fields))) {
            merged = self.remove_abandoned(merged, last, &fields, &entries, &versions).await?;
        }

        let is_silent =
            |other: &mut ManagedVersion| other.api_version() != version.api_version() && !entries.any_speaks(other);
        // The object must fit the version of the manager's last apply too, though nothing is compared in it.
        for former in versions.extract_if(.., is_silent).collect::<Vec<_>>() {
            self.translate(before, &former).await?;
        }
        let differences = self.differences(before, &merged, &versions, Operation::Apply).await?;
        if !force {
            self.refuse_conflicts(before, &entries, &differences)?;
        }
        entries.give_up(&differences);

        fields.subtract(&UNOWNED);
        let mut own = Entry { fields, ..last.unwrap_or_else(|| Entry::new(identity)) };
        own.set_api_version(identity.api_version);
        if !same_members(before, &merged, &["metadata", MANAGED_FIELDS]) {
            own.set_time(self.now);
        }
        entries.0.push(own);
        entries.drop_empty();
        entries.store(&mut merged);
        if self.manager == last_applied::MANAGER {
            last_applied::refresh(&mut merged, applied);
        }
        Ok(merged)
    }

    /// Removes what the manager applied `last`, unless it does so again (`fields`) or another manager owns it.
    async fn remove_abandoned(
        &self,
        merged: Map,
        last: &Entry,
        fields: &FieldSet,
        others: &Entries,
        versions: &[ManagedVersion],
    ) -> Result<Map, Fault> {
        let Some(of_last) = versions.iter().find(|version| last.speaks(version)) else { return Ok(merged) };
        let last = of_last.shape().with_holders(last.fields.clone());
        let mut rest = self.without(&merged, of_last, &last).await?;

        // In each version in turn, what is owned there comes back.
        let own_version = self.own_version();
        let other_versions = versions.iter().filter(|version| version.api_version() != of_last.api_version());
        for version in iter::once(of_last).chain(other_versions) {
            let is_own = version.api_version() == own_version.api_version();
            let mut owned = if is_own { fields.clone() } else { FieldSet::default() };
            others.0.iter().filter(|entry| entry.speaks(version)).for_each(|entry| owned.add(entry.fields.clone()));
            if !owned.is_empty() {
                let version = if self.looks_alike_in_all_versions(&merged, &rest) { &own_version } else { version };
                let mut gone = self.missing(&merged, &rest, version).await?;
                gone.subtract(&version.shape().with_holders(owned));
                rest = self.without(&merged, version, &gone).await?;
            }
        }

        // What nobody owns, such as a default, goes only together with something that the manager did own.
        let gone = self.missing(&merged, &rest, of_last).await?.intersection(&last);
        self.without(&merged, of_last, &gone).await
    }

    async fn without(&self, object: &Map, version: &ManagedVersion, fields: &FieldSet) -> Result<Map, Fault> {
        let mut object = self.translate(object, version).await?.into_owned();
        version.shape().remove(&mut object, fields);
        Ok(self.translate_back(object, version).await?)
    }

    /// The fields of `whole` that `part` lacks.
    async fn missing(&self, whole: &Map, part: &Map, version: &ManagedVersion) -> Result<FieldSet, Fault> {
        let shape = version.shape();
        let (whole, part) = (self.translate(whole, version).await?, self.translate(part, version).await?);
        let mut fields = shape.with_holders(shape.fields(&whole));
        fields.subtract(&shape.with_holders(shape.fields(&part)));
        Ok(fields)
    }

    fn refuse_conflicts(
        &self,
        before: &Map,
        others: &Entries,
        differences: &[(&ManagedVersion, Difference)],
    ) -> Result<(), Status> {
        let contested = |entry: &Entry| {
            let (_, difference) = differences.iter().find(|(version, _)| entry.speaks(version))?;
            Some(entry.fields.intersection(&difference.changed)).filter(|fields| !fields.is_empty())
        };
        let mut conflicts: Vec<_> = others.0.iter().filter_map(|entry| Some((entry, contested(entry)?))).collect();
        if !conflicts.is_empty() && self.manager == last_applied::MANAGER {
            let inherited = last_applied::unchanged_fields(before, &self.own_version()).unwrap_or_default();
            conflicts.retain_mut(|(_, fields)| {
                fields.subtract(&inherited);
                !fields.is_empty()
            });
        }
        if conflicts.is_empty() { Ok(()) } else { Err(conflict(conflicts)) }
    }
}

impl Entries {
    fn any_speaks(&self, version: &ManagedVersion) -> bool {
        self.0.iter().any(|entry| entry.speaks(version))
    }
}

fn conflict(mut conflicts: Vec<(&Entry, FieldSet)>) -> Status {
    conflicts.sort_by_key(|(entry, _)| entry.identity().key());
    let (mut causes, mut listed) = (Vec::new(), String::new());
    for (entry, fields) in conflicts {
        let owner = describe(entry);
        let _ = write!(listed, "\nconflicts with {owner}:");
        for path in fields.paths() {
            let _ = write!(listed, "\n- {path}");
            causes.push(Cause::new(CauseReason::FieldManagerConflict, path, format!("conflict with {owner}")));
        }
    }
    let message = match &causes[..] {
        [only] => format!("Apply failed with 1 conflict: {}: {}", only.message, only.field),
        _ => format!("Apply failed with {} conflicts: {}", causes.len(), excerpt(listed.trim_start(), 4096)),
    };
    Status::new(Reason::Conflict, message).with(|it| it.causes = causes)
}

fn describe(entry: &Entry) -> String {
    let identity = entry.identity();
    let mut text = format!("{:?}", identity.manager);
    if !identity.subresource.is_empty() {
        let _ = write!(text, " with subresource {:?}", identity.subresource);
    }
    if identity.operation == Operation::Update {
        let _ = write!(text, " using {}", identity.api_version);
    }
    text
}
