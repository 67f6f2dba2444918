//! What it takes to create, change or delete a CRD through stowage.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::active_config::ActiveConfig;
use super::definitions::{Definitions, Sources};
use super::reload_checks::clear_the_way;
use super::rerouting::{CHECK_TIMEOUT, silent, stored_objects};
use super::stored_crds;
use super::stores::{EmptyGuard, Stores};
use super::unserved::{self, Outlines};
use crate::catalog::config_reader::Fault;
use crate::catalog::{Resource, Scope, unknown_fields};
use crate::keyspace::FreezeGuard;
use crate::object::json::{self, Map, Value};
use crate::object::{CRDS, Cause, CauseReason, GroupResource, Object, Status, meta};
use crate::registry::{Permit, WriteHook};
use crate::routing::Route;

pub struct CrdWriteHook(pub Weak<Definitions>);

impl CrdWriteHook {
    async fn definitions(&self) -> Result<Arc<Definitions>, Status> {
        let definitions = self.0.upgrade().ok_or_else(|| Status::unavailable("the server is stopping"))?;
        definitions.await_crds().await.map(|()| definitions)
    }
}

#[async_trait]
impl WriteHook for CrdWriteHook {
    async fn admit(&self, new: &mut Map, old: Option<&Object>) -> Result<Option<Permit>, Status> {
        let (mut crd, old) = (Value::from(std::mem::take(new)), old.cloned());
        let (read, crd) = spawn_blocking(move || (read_change(&mut crd, old), crd)).await.map_err(Status::internal)?;
        if let Value::Object(crd) = crd {
            *new = crd;
        }
        let Some(resource) = read? else { return Ok(None) };
        let definitions = self.definitions().await?;
        let turn = definitions.turn.clone().lock_owned().await;
        let empty_guards = make_room_for(&definitions, &resource).await?;
        establish(new, &resource);
        Ok(Some(Box::new((empty_guards, turn))))
    }

    async fn release(&self, old: &Object, is_imminent: bool) -> Result<Option<Permit>, Status> {
        let (definitions, name) = (self.definitions().await?, GroupResource::parse(old.name()));
        let active = definitions.stores.active.load_full();
        let unknown = |why| Status::unavailable(format_args!("{name} may have objects, so its CRD stays: {why}"));
        let (count, permit) = if let Ok(route) = active.snapshot.route(&name) {
            if route.requested.registration.is_some() {
                return Ok(None);
            }
            let (count, empty_guard) = definitions.stores.hold_and_count(&active, &route).await.map_err(unknown)?;
            if count > 0 || !is_imminent {
                (count, None)
            } else {
                let frozen = timeout(CHECK_TIMEOUT, freeze(&definitions.stores, &active, &route)).await;
                let frozen = frozen.map_err(|_| unknown(silent(&route)))?;
                let (count, frozen) = frozen.map_err(|error| unknown(error.to_string()))?;
                (count, Some(Box::new((frozen, empty_guard.hold)) as Permit))
            }
        } else {
            // One that cannot be used may have objects all the same. Its name is enough to find them.
            let outline = Outlines::of(&active.snapshot).route(&name, Scope::Namespaced);
            let Some(outline) = outline.filter(|it| !unserved::is_taken(&active.snapshot, it)) else {
                return Ok(None);
            };
            (definitions.stores.count_unserved(&outline).await.map_err(unknown)?, None)
        };
        if count == 0 {
            return Ok(permit);
        }
        let why = format!("it has {}; delete them first", stored_objects(count));
        Err(Status::conflict(&GroupResource::parse(CRDS), old.name(), why))
    }

    async fn settle(&self, written: &Object) {
        if let (Some(definitions), Some(version)) = (self.0.upgrade(), written.version()) {
            definitions.await_crd_version(version).await;
        }
    }
}

fn invalid(name: &str, causes: Vec<Cause>) -> Status {
    Status::invalid("apiextensions.k8s.io", "CustomResourceDefinition", name, causes)
}

/// Prunes the new CRD, and gives its resource unless it defines what the old one does. Blocks.
fn read_change(crd: &mut Value, old: Option<Object>) -> Result<Option<Arc<Resource>>, Status> {
    fn definition(crd: &Map) -> [Option<&Value>; 2] {
        [crd.get("spec"), meta::of(crd).get("annotations")]
    }
    let mut old = old.as_ref().map(Object::tree).transpose()?;
    // An earlier release stored unknown fields, and to lose them is no change.
    old.iter_mut().chain(crd.as_object_mut()).for_each(|crd| drop(unknown_fields::prune(crd)));
    // Even a CRD that cannot be used must be able to lose a finalizer.
    let Some(new) = crd.as_object().filter(|new| old.as_ref().map(definition) != Some(definition(new))) else {
        return Ok(None);
    };
    let name = json::text(meta::of(new), "name");
    let resource = stored_crds::read(crd).map_err(|faults| invalid(name, faults.into_iter().map(cause).collect()))?;
    let mut causes = old.as_ref().map(|old| forbidden_changes(new, old, &resource)).unwrap_or_default();
    let known = old.as_ref().map(unknown_fields::misspelt_annotations).unwrap_or_default();
    let slips = unknown_fields::misspelt_annotations(new).into_iter();
    causes.extend(slips.filter(|slip| known.iter().all(|it| it.field != slip.field)).map(cause));
    if causes.is_empty() { Ok(Some(Arc::new(resource))) } else { Err(invalid(name, causes)) }
}

/// The places that the resource would leave empty, or why the catalog could not take it.
async fn make_room_for(definitions: &Definitions, resource: &Arc<Resource>) -> Result<Vec<EmptyGuard>, Status> {
    let name = &resource.name;
    let refusal =
        |field, why| Err(invalid(&name.to_string(), vec![Cause::new(CauseReason::FieldValueInvalid, field, why)]));
    let sources = definitions.sources().await;
    let now = definitions.stores.active.load_full();
    let is_independent = |claims| sources.stored.is_independent((&now.snapshot, claims), name, Some(resource));
    if now.claims.lock().as_ref().is_some_and(is_independent) {
        return Ok(Vec::new());
    }
    let has_file = sources.configured.catalog.get(name).is_some_and(|it| !it.is_placeholder);
    let (snapshot, proposed) = (now.snapshot.clone(), resource.clone());
    let rebuild = move |sources: &mut Sources, _: &Stores| {
        let (next, left_out, _) =
            sources.configured.with_stored(&sources.stored.by_priority(&snapshot, Some(&proposed)));
        (next, left_out)
    };
    let (next, left_out) = definitions.work_on(sources, rebuild).await?;
    if next.catalog.get(name).is_some_and(|taken| taken.is_built_in()) {
        return refusal("metadata.name", format!("{name} is a built-in resource"));
    }
    if let Some((_, why)) = left_out.into_iter().find(|(other, _)| other == name) {
        return refusal(if has_file { "spec" } else { "spec.names" }, why);
    }
    // Only as a cohabitant, or in a placeholder's stead, can a CRD change where others are kept.
    let is_cohabitant = next.route(name).is_ok_and(|route| !route.cohabitants.is_empty());
    let mut placeholders = now.snapshot.catalog.iter().filter(|it| it.is_placeholder);
    if !is_cohabitant && placeholders.all(|it| next.catalog.get(&it.name).is_some_and(|it| it.is_placeholder)) {
        return Ok(Vec::new());
    }
    clear_the_way(&definitions.stores, &now, &next).await.or_else(|why| refusal("metadata.name", why))
}

/// Keeps every replica from writing an object while its CRD is being deleted.
struct Frozen(Option<(FreezeGuard, Arc<Stores>, GroupResource)>);

async fn freeze(stores: &Arc<Stores>, active: &ActiveConfig, route: &Route) -> Result<(u64, Frozen), Status> {
    let (count, guard) = stores.keyspaces.freeze(stores.spec(active, route).await?).await?;
    Ok((count, Frozen(Some((guard, stores.clone(), route.requested.name.clone())))))
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let Some((guard, stores, name)) = self.0.take() else { return };
        tokio::spawn(async move {
            if let Err(error) = guard.release(stores.has_stored_crd(&name).await == Ok(false)).await {
                tracing::warn!("the fence of {name} stays frozen until its next write: {error}");
            }
        });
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
