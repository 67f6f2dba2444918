//! What it takes to create, change or delete a CRD through stowage.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::json;

use super::published::Published;
use super::{Control, stored_crds};
use crate::catalog::Resource;
use crate::catalog::fields::Fault;
use crate::object::json::{self, Map, Value};
use crate::object::{Cause, CauseReason, GroupResource, Object, Status, meta};
use crate::registry::Warden;
use crate::store::Hold;

pub struct CrdWarden(pub Weak<Control>);

impl CrdWarden {
    async fn control(&self) -> Result<Arc<Control>, Status> {
        let control = self.0.upgrade().ok_or_else(|| Status::unavailable("the server is stopping"))?;
        control.await_crds().await.map(|()| control)
    }
}

#[async_trait]
impl Warden for CrdWarden {
    async fn admit(&self, new: &mut Map, old: Option<&Object>) -> Result<(), Status> {
        let old = old.map(Object::tree).transpose()?;
        let definition = |crd: &'_ Map| (crd.get("spec").cloned(), meta::of(crd).get("annotations").cloned());
        // Even a CRD that cannot be used must be able to lose a finalizer.
        if old.as_ref().is_some_and(|old| definition(old) == definition(new)) {
            return Ok(());
        }
        let name = json::text(meta::of(new), "name").to_owned();
        let invalid = |causes| Status::invalid("apiextensions.k8s.io", "CustomResourceDefinition", &name, causes);
        let tree = new.clone();
        let read = tokio::task::spawn_blocking(move || stored_crds::read(tree)).await.map_err(Status::internal)?;
        let resource = Arc::new(read.map_err(|faults| invalid(faults.into_iter().map(cause).collect()))?);
        let mut causes = old.as_ref().map(|old| forbidden_changes(new, old, &resource)).unwrap_or_default();
        if causes.is_empty() {
            causes.extend(self.control().await?.obstacle_to(&resource).await);
        }
        if !causes.is_empty() {
            return Err(invalid(causes));
        }
        establish(new, &resource);
        Ok(())
    }

    async fn release(&self, old: &Object) -> Result<Option<Hold>, Status> {
        let (control, name) = (self.control().await?, GroupResource::parse(old.name()));
        let mut published = control.published.load_full();
        // One that cannot be used may have objects all the same. Its names are enough to find them.
        if published.snapshot.catalog.get(&name).is_none()
            && let Ok(outline) = stored_crds::read(outline(&old.tree()?))
        {
            published = Published::new(published.snapshot.with_stored(&[outline.into()]).0, Vec::new()).into();
        }
        let Ok(route) = published.snapshot.route(&name) else { return Ok(None) };
        let unknown = |why| Status::unavailable(format_args!("{name} may have objects, so its CRD stays: {why}"));
        match control.hold_and_count(&published, &route).await.map_err(unknown)? {
            (0, vacancy) => Ok(Some(vacancy.hold)),
            (count, _) => {
                let why =
                    format!("it has {count} stored object{}; delete them first", if count == 1 { "" } else { "s" });
                Err(Status::conflict(&GroupResource::parse(stored_crds::CRDS), old.name(), why))
            }
        }
    }

    async fn settle(&self, written: &Object) {
        if let (Some(control), Some(version)) = (self.0.upgrade(), written.version()) {
            control.await_crd_version(version).await;
        }
    }
}

impl Control {
    /// Why the catalog could not take this resource.
    async fn obstacle_to(&self, resource: &Arc<Resource>) -> Option<Cause> {
        let refusal = |field, why| Some(Cause::new(CauseReason::FieldValueInvalid, field, why));
        let (next, left_out) = {
            let sources = self.sources.lock().await;
            let mut stored = sources.stored.resources_but(Some(&resource.name));
            stored.push(resource.clone());
            sources.configured.with_stored(&stored)
        };
        if next.catalog.get(&resource.name).is_some_and(|taken| taken.is_built_in()) {
            return refusal("metadata.name", format!("{} is a built-in resource", resource.name));
        }
        if let Some((_, why)) = left_out.into_iter().find(|(name, _)| *name == resource.name) {
            return refusal("spec.names", why);
        }
        // Only as a cohabitant can a CRD change where others are kept.
        next.route(&resource.name).ok().filter(|route| !route.cohabitants.is_empty())?;
        refusal("metadata.name", self.clear_the_way(&self.published.load_full(), &next).await.err()?)
    }
}

fn cause(fault: Fault) -> Cause {
    let advice = fault.suggestion.map(|suggestion| format!("; {suggestion}")).unwrap_or_default();
    let reason = if fault.message.contains("is required") {
        CauseReason::FieldValueRequired
    } else {
        CauseReason::FieldValueInvalid
    };
    Cause::new(reason, fault.field, fault.message + &advice)
}

fn stored_versions(crd: &Map) -> impl Iterator<Item = &str> {
    let listed = json::at(crd, &["status", "storedVersions"]).and_then(Value::as_array);
    listed.into_iter().flatten().filter_map(Value::as_str)
}

fn forbidden_changes(new: &Map, old: &Map, resource: &Resource) -> Vec<Cause> {
    let mut causes = Vec::new();
    for path in [&["spec", "scope"][..], &["spec", "names", "kind"]] {
        if json::at(old, path).is_some_and(|before| Some(before) != json::at(new, path)) {
            causes.push(Cause::invalid(path.join("."), json::at(new, path).cloned(), "field is immutable"));
        }
    }
    for (index, version) in stored_versions(new).enumerate().filter(|(_, version)| resource.version(version).is_none())
    {
        let why = "must stay in spec.versions while objects may be stored in it; `stowage rewrite` retires it";
        causes.push(Cause::invalid(format_args!("status.storedVersions[{index}]"), version, why));
    }
    causes
}

/// What kube-apiserver's defaults and controllers would add.
fn establish(crd: &mut Map, resource: &Resource) {
    let mut stored: Vec<String> = stored_versions(crd).map(str::to_owned).collect();
    if !stored.contains(&resource.storage_version) {
        stored.push(resource.storage_version.clone());
    }
    let mut names = Value::Null;
    if let Some(Value::Object(spec)) = crd.get_mut("spec") {
        spec.entry("conversion").or_insert_with(|| json!({"strategy": "None"}));
        if let Some(Value::Object(given)) = spec.get_mut("names") {
            given.insert("singular".into(), resource.singular.as_str().into());
            given.insert("listKind".into(), resource.list_kind.as_str().into());
            names = given.clone().into();
        }
    }
    let mut status = match crd.remove("status") {
        Some(Value::Object(status)) => status,
        _ => Map::new(),
    };
    status.extend([("acceptedNames".into(), names), ("storedVersions".into(), stored.into())]);
    if status.get("conditions").and_then(Value::as_array).is_none_or(Vec::is_empty) {
        let now = meta::time::format(Timestamp::now());
        let condition = |kind, reason, message| json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now});
        let conditions = [
            condition("NamesAccepted", "NoConflicts", "no other resource has these names"),
            condition("Established", "InitialNamesAccepted", "the resource is served"),
        ];
        status.insert("conditions".into(), conditions.to_vec().into());
    }
    crd.insert("status".into(), status.into());
}

/// A CRD of the same resource, with nothing in it but names.
fn outline(crd: &Map) -> Map {
    let of_spec = |path: &[&str]| crd.get("spec").and_then(Value::as_object).and_then(|spec| json::at(spec, path));
    let names = json!({"plural": of_spec(&["names", "plural"]), "kind": "UnusableResource"});
    let versions = json!([{"name": "v1", "served": true, "storage": true}]);
    let spec =
        json!({"group": of_spec(&["group"]), "scope": of_spec(&["scope"]), "names": names, "versions": versions});
    Map::from_iter([("metadata".into(), json!({"name": meta::of(crd).get("name")})), ("spec".into(), spec)])
}
