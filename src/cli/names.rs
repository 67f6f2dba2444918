//! What a user calls a resource, to the resource: kubectl's names, and its way to settle a name that several have.

use super::Error;
use super::client::{Client, refused};
use crate::api::{ListResourcesRequest, Resource};
use crate::object::name::{api_version, split_api_version};

/// A resource, at the version to speak.
#[derive(Clone, PartialEq)]
pub struct Type {
    pub resource: String,
    pub group: String,
    pub version: String,
    pub kind: String,
    pub namespaced: bool,
    pub passthrough: bool,
}

impl Type {
    fn new(resource: &Resource, version: Option<&str>) -> Self {
        let version = version.or(resource.versions.first().map(|version| &*version.name)).unwrap_or_default();
        let Resource { resource, group, kind, namespaced, passthrough, .. } = resource.clone();
        Self { resource, group, version: version.to_owned(), kind, namespaced, passthrough }
    }

    pub fn api_version(&self) -> String {
        api_version(&self.group, &self.version)
    }

    /// `widget.example.com/NAME`.
    pub fn label(&self, name: &str) -> String {
        let dot = if self.group.is_empty() { "" } else { "." };
        format!("{}{dot}{}/{name}", self.kind.to_lowercase(), self.group)
    }

    /// The namespace to put in a request.
    pub fn scoped(&self, namespace: &str) -> String {
        if self.namespaced { namespace.to_owned() } else { String::new() }
    }
}

/// The whole name of the one resource that goes by `given`. Any other stays as it is, for the call itself to judge.
pub async fn whole(client: &Client, given: &str) -> Result<String, Error> {
    match client.call(client.catalog().list_resources(ListResourcesRequest { name: given.to_owned() })).await {
        Ok(mut found) if found.resources.len() == 1 => Ok(found.resources.remove(0).resource),
        Err(error) if client.is_lost() => Err(refused(error)),
        _ => Ok(given.to_owned()),
    }
}

pub struct Names {
    pub resources: Vec<Resource>,
    pub incomplete: bool,
}

impl Names {
    pub async fn fetch(client: &Client) -> Result<Self, Error> {
        let all = client.call(client.catalog().list_resources(ListResourcesRequest::default())).await;
        let all = all.map_err(refused)?;
        Ok(Self { resources: all.resources, incomplete: all.incomplete })
    }

    pub fn all(&self) -> impl Iterator<Item = Type> {
        self.resources.iter().map(|resource| Type::new(resource, None))
    }

    pub fn resolve_one(&self, given: &str) -> Result<Type, Error> {
        let [only] = self
            .resolve(given)?
            .try_into()
            .map_err(|_| Error::usage(format_args!("{given:?} is a category: name one type")))?;
        Ok(only)
    }

    /// One type, or all of a category.
    pub fn resolve(&self, given: &str) -> Result<Vec<Type>, Error> {
        let given_lower = given.to_lowercase();
        let (name, qualifier) = given_lower.split_once('.').map_or((&*given_lower, None), |(a, b)| (a, Some(b)));
        let mut found = self.named(name, qualifier, None);
        if let Some(qualifier) = qualifier.filter(|_| found.is_empty()) {
            let (version, group) = qualifier.split_once('.').unwrap_or((qualifier, ""));
            found = self.named(name, Some(group), Some(version));
        }
        if !found.is_empty() {
            return Ok(vec![settle(given, found)?]);
        }
        let members = self.resources.iter().filter(|resource| resource.categories.contains(&given_lower));
        let members: Vec<Type> = members.map(|resource| Type::new(resource, None)).collect();
        if members.is_empty() {
            return Err(self.unknown(format!("the server has no resource type {given:?}"), name));
        }
        Ok(members)
    }

    /// The type of a manifest.
    pub fn of_kind(&self, api_version: &str, kind: &str) -> Result<Type, Error> {
        let (group, version) = split_api_version(api_version);
        match self.resources.iter().find(|resource| resource.group == group && resource.kind == kind) {
            Some(resource) if serves(resource, version) => Ok(Type::new(resource, Some(version))),
            _ => Err(self.unknown(format!("the server has no kind {kind:?} in {api_version:?}"), &kind.to_lowercase())),
        }
    }

    /// A whole name beats a short one, and a whole group beats the start of one.
    fn named(&self, name: &str, group: Option<&str>, version: Option<&str>) -> Vec<Type> {
        let rank = |resource: &Resource| {
            let is_short = !whole_names(resource).any(|own| own == name);
            let rest = group.map_or(Some(""), |group| resource.group.strip_prefix(group))?;
            let fits = (rest.is_empty() || rest.starts_with('.'))
                && (!is_short || resource.short_names.iter().any(|short| short == name))
                && version.is_none_or(|version| serves(resource, version));
            fits.then_some((!rest.is_empty(), is_short))
        };
        let Some(best) = self.resources.iter().filter_map(rank).min() else { return Vec::new() };
        let found = self.resources.iter().filter(|resource| rank(resource) == Some(best));
        found.map(|resource| Type::new(resource, version)).collect()
    }

    fn unknown(&self, message: String, name: &str) -> Error {
        let distance = |resource: &Resource| {
            whole_names(resource).map(|own| strsim::osa_distance(name, &own)).min().unwrap_or(usize::MAX)
        };
        let nearest = self.resources.iter().min_by_key(|resource| distance(resource));
        let hint = match nearest.filter(|resource| distance(resource) <= 2) {
            _ if self.incomplete => "it has not loaded its stored CRDs yet".to_owned(),
            Some(near) => {
                let versions: Vec<_> = near.versions.iter().map(|it| api_version(&near.group, &it.name)).collect();
                format!("did you mean {} ({} in {})?", near.resource, near.kind, versions.join(", "))
            }
            None => "`stowage resources` lists those that it has".to_owned(),
        };
        Error::new(format_args!("{message}; {hint}"))
    }
}

fn whole_names(resource: &Resource) -> impl Iterator<Item = String> {
    [&resource.plural, &resource.singular, &resource.kind].into_iter().map(|name| name.to_lowercase())
}

fn serves(resource: &Resource, version: &str) -> bool {
    resource.versions.iter().any(|served| served.name == version)
}

/// The core group wins, then Kubernetes' other groups. kubectl would go on by alphabet, which is a guess.
fn settle(given: &str, mut found: Vec<Type>) -> Result<Type, Error> {
    let rank = |it: &Type| (!it.group.is_empty(), it.group.contains('.'), !it.group.ends_with(".k8s.io"));
    found.sort_by_key(rank);
    match &found[..] {
        [first, second, ..] if rank(first) == rank(second) => {
            let choices: Vec<&str> = found.iter().map(|it| &*it.resource).collect();
            Err(Error::new(format_args!("{given:?} is ambiguous; name one of {}", choices.join(", "))))
        }
        _ => Ok(found.swap_remove(0)),
    }
}
