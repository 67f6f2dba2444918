//! Get, List and Watch: what their options mean.

use std::time::Duration;

use serde_json::json;

use super::view::Column;
use super::{Address, ResourceHandler};
use crate::catalog::Scope;
use crate::object::selector::Field;
use crate::object::status::excerpt;
use crate::object::{Cause, Freshness, Object, ResourceVersion, Selector, Status};
use crate::store::{
    BookmarkPlan, KeyScope, ListStart, Listing, ObjectName, Query, Segment, Token, Watch, WatchExtras, WatchStart,
};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionMatch {
    NotOlderThan,
    Exact,
}

#[derive(Default)]
pub struct ListOptions<'a> {
    pub namespace: &'a str,
    /// Only the object with this key.
    pub name: &'a str,
    pub labels: &'a str,
    pub fields: &'a str,
    pub limit: Option<usize>,
    pub continue_token: &'a str,
    pub version: &'a str,
    pub version_match: Option<VersionMatch>,
}

#[derive(Default)]
pub struct WatchOptions<'a> {
    pub namespace: &'a str,
    /// Only the object with this key.
    pub name: &'a str,
    pub labels: &'a str,
    pub fields: &'a str,
    pub version: &'a str,
    pub send_initial_events: Option<bool>,
    pub allow_bookmarks: bool,
    /// Zero is only on request.
    pub bookmark_interval: Option<Duration>,
    pub bookmark_group: &'a str,
    pub send_previous: bool,
}

impl ResourceHandler {
    pub async fn get(&self, address: Address<'_>, version: &str) -> Result<Object, Status> {
        let name = self.object_name(address.namespace, address.name)?;
        let subresource = self.subresource(address.subresource, address.name)?;
        let object = self.store.get(&name, Freshness::at_least(version)?, &self.form).await?;
        subresource.show(object.ok_or_else(|| self.not_found(address.name))?)
    }

    pub async fn list(&self, options: &ListOptions<'_>) -> Result<Listing, Status> {
        let start = options.start()?;
        self.store
            .list(self.query(options.namespace, options.name, options.labels, options.fields)?, start, options.limit)
            .await
    }

    pub async fn watch(&self, options: &WatchOptions<'_>) -> Result<Watch, Status> {
        let query = self.query(options.namespace, options.name, options.labels, options.fields)?;
        let freshness = Freshness::at_least(options.version)?;
        let start = match (options.send_initial_events, ResourceVersion::parse(options.version)?) {
            (Some(true), _) => WatchStart::State { freshness, mark_end: options.allow_bookmarks },
            (None, None) => WatchStart::State { freshness, mark_end: false },
            (Some(false), None) => WatchStart::Now,
            (None | Some(false), Some(version)) => WatchStart::After(version),
        };
        let bookmarks = options.allow_bookmarks.then(|| BookmarkPlan {
            every: Some(options.bookmark_interval.unwrap_or(BOOKMARK_INTERVAL)).filter(|every| !every.is_zero()),
            group: (self.resource().name.clone(), options.bookmark_group.to_owned()),
        });
        self.store.watch(query, start, WatchExtras { bookmarks, previous: options.send_previous }).await
    }

    pub fn read_warnings(&self, columns: &[Column]) -> Vec<String> {
        let mut warnings = self.first_warnings();
        warnings.extend(columns.iter().filter_map(Column::warning));
        warnings.into_vec()
    }

    /// The object of a bookmark event.
    pub fn bookmark(&self, version: ResourceVersion, ends_initial_events: bool) -> Object {
        let mut object = json!({"apiVersion": self.form.api_version(), "kind": self.resource().kind, "metadata": {}});
        if ends_initial_events {
            object["metadata"]["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        Object::new(&object.to_string(), Some(version))
    }

    pub(super) fn query(&self, namespace: &str, name: &str, labels: &str, fields: &str) -> Result<Query, Status> {
        let scope = self.resource().scope;
        let selector = Selector::parse(labels, fields, |name| match name {
            "metadata.name" => Ok(Field::Name),
            "metadata.namespace" if scope != Scope::Cluster || self.resource().is_built_in() => Ok(Field::Namespace),
            _ => self.selectable_field(name),
        })?;
        if !name.is_empty() {
            return Ok(Query {
                key_scope: KeyScope::One(self.object_name(namespace, name)?),
                selector,
                form: self.form.clone(),
            });
        }
        // The name in a Passthrough object says nothing of its key.
        let name = selector.required(&Field::Name).filter(|_| !self.is_passthrough());
        // A name that cannot be a key selects nothing, which the selector finds out by itself.
        let key_scope = match (self.namespace(namespace)?, name.and_then(|name| Segment::new("name", name).ok())) {
            (namespace, Some(name)) if namespace.is_some() == (scope == Scope::Namespaced) => {
                KeyScope::One(ObjectName { namespace, name })
            }
            (Some(namespace), _) => KeyScope::Namespace(namespace),
            (None, _) => KeyScope::All,
        };
        Ok(Query { key_scope, selector, form: self.form.clone() })
    }

    fn selectable_field(&self, name: &str) -> Result<Field, String> {
        let selectable = &self.form.version().selectable_fields;
        if let Some(path) = selectable.iter().find(|path| path.join(".") == name) {
            return Ok(Field::Path(path.clone()));
        }
        let derived = self.resource().built_in.map_or(&[][..], |traits| traits.derived_fields);
        if let Some(field) = derived.iter().find(|field| field.name == name) {
            return Ok(Field::Derived(field));
        }
        let mut choices = vec!["metadata.name".to_owned()];
        choices.extend((self.resource().scope != Scope::Cluster).then(|| "metadata.namespace".to_owned()));
        choices.extend(selectable.iter().map(|path| path.join(".")));
        choices.extend(derived.iter().map(|field| field.name.to_owned()));
        Err(format!("field label not supported: {}; the choices are {}", excerpt(name, 100), choices.join(", ")))
    }
}

impl ListOptions<'_> {
    fn start(&self) -> Result<ListStart, Status> {
        let forbidden = match self.version_match {
            Some(_) if !self.continue_token.is_empty() => Some("it cannot go with a continue token"),
            Some(_) if self.version.is_empty() => Some("it needs a resource version"),
            Some(VersionMatch::Exact) if self.version == "0" => {
                Some("resource version \"0\" cannot be matched exactly")
            }
            _ => None,
        };
        if let Some(why) = forbidden {
            return Err(Status::invalid(
                "meta.k8s.io",
                "ListOptions",
                "",
                vec![Cause::forbidden("resourceVersionMatch", why)],
            ));
        }
        if !self.continue_token.is_empty() {
            if !matches!(self.version, "" | "0") {
                return Err(Status::bad_request(
                    "a resource version cannot go with a continue token, which has its own",
                ));
            }
            return Token::parse(self.continue_token).map(ListStart::Continue);
        }
        // Kubernetes reads a version with a limit, and no word on how to match it, as exact.
        let is_exact = self.version_match.map_or(self.limit.is_some(), |how| how == VersionMatch::Exact);
        Ok(ListStart::At(match Freshness::at_least(self.version)? {
            Freshness::NotOlderThan(version) if is_exact => Freshness::Exactly(version),
            freshness => freshness,
        }))
    }
}
