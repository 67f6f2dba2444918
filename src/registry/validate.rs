//! Everything that can make an object Invalid, gathered into one error.

use super::subresource::Subresource;
use super::{ResourceHandler, kinds, scale};
use crate::catalog::Scope;
use crate::object::json::{self, Map};
use crate::object::name::{check_dns_subdomain, check_path_segment};
use crate::object::{Cause, Status, meta};
use crate::offload::{self, Work};
use crate::schema::Part;

impl ResourceHandler {
    /// A rule can take long over a small object.
    pub(super) async fn before_validating(&self) {
        if self.form.schema().is_some_and(|schema| schema.contents.rules) {
            offload::checkpoint(Work::Unknown).await;
        }
    }

    pub(super) fn validate_new(&self, object: &Map) -> Result<(), Status> {
        self.gather(object, |causes| {
            let metadata = meta::of(object);
            if !metadata.contains_key("name") {
                causes.push(Cause::required("metadata.name", "name or generateName is required"));
            }
            if self.resource().scope == Scope::Namespaced && !metadata.contains_key("namespace") {
                causes.push(Cause::required("metadata.namespace", "give it in the request or in the object"));
            }
            let name_rule = if self.resource().is_built_in() { kinds::name_rule(object) } else { check_dns_subdomain };
            meta::validate(metadata, "metadata", name_rule, causes);
            self.validate_content(object, None, Subresource::Main, causes);
        })
    }

    pub(super) fn validate_changed(
        &self,
        new: &Map,
        old: &Map,
        subresource: Subresource<'_>,
    ) -> Result<Vec<String>, Status> {
        let mut warnings = Vec::new();
        self.gather(new, |causes| {
            meta::validate(meta::of(new), "metadata", check_path_segment, causes);
            meta::validate_change(meta::of(new), meta::of(old), causes);
            warnings = self.validate_content(new, Some(old), subresource, causes);
        })?;
        Ok(warnings)
    }

    fn validate_content(
        &self,
        object: &Map,
        old: Option<&Map>,
        subresource: Subresource<'_>,
        causes: &mut Vec<Cause>,
    ) -> Vec<String> {
        // The mappings may have changed since an object was stored, and it must still be able to go.
        if let Some(Err(cause)) = self.configs.as_ref().map(|configs| configs.select(object))
            && !old.is_some_and(|old| differs_only_in_upkeep(object, old))
        {
            causes.push(cause);
        }
        if let Some(paths) = &self.form.version().scale {
            if !matches!(subresource, Subresource::Status) {
                scale::validate_spec(object, paths, causes);
            }
            scale::validate_status(object, paths, causes);
        }
        // Its types were checked on the way in.
        if self.resource().is_built_in() {
            kinds::validate(object, old, causes);
        }
        match (self.form.schema().filter(|_| !self.resource().is_built_in()), subresource) {
            // Nothing but finalizers has changed, and no rule may keep an object from going.
            (None, _) | (_, Subresource::Finalize) => Vec::new(),
            (Some(schema), Subresource::Status) => schema.validate(object, old, Part::Status, causes),
            (Some(schema), Subresource::Main | Subresource::Scale(_) | Subresource::Own(_)) => {
                schema.validate(object, old, Part::Whole, causes)
            }
        }
    }

    /// An object of another kind is not looked at any further.
    fn gather(&self, object: &Map, check: impl FnOnce(&mut Vec<Cause>)) -> Result<(), Status> {
        let mut causes = Vec::new();
        match json::text(object, "kind") {
            kind if kind == self.resource().kind => check(&mut causes),
            kind => causes.push(Cause::invalid("kind", kind, format_args!("must be {}", self.resource().kind))),
        }
        if causes.is_empty() { Ok(()) } else { Err(self.invalid(json::text(meta::of(object), "name"), causes)) }
    }

    pub(super) fn invalid(&self, name: &str, causes: Vec<Cause>) -> Status {
        Status::invalid(&self.resource().name.group, &self.resource().kind, name, causes)
    }
}

/// Whether nothing has changed but the status, and the metadata that controllers keep: finalizers, owners and the like.
fn differs_only_in_upkeep(new: &Map, old: &Map) -> bool {
    let is_content = |(name, _): &(&String, &json::Value)| !matches!(name.as_str(), "metadata" | "status");
    new.iter().filter(is_content).eq(old.iter().filter(is_content))
        && ["labels", "annotations"].into_iter().all(|name| meta::of(new).get(name) == meta::of(old).get(name))
}
