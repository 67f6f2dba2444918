//! The URLs of a resource by Kubernetes' conventions, with an operation for each verb that is served.

use serde_json::json;

use super::components::Components;
use crate::catalog::{Lifecycle, Resource, Scope, Version, verbs};
use crate::object::json::{Map, Value};

/// A query parameter's name, type and description.
type Parameter = (&'static str, &'static str, &'static str);

const DRY_RUN: Parameter = ("dryRun", "string", "All: do everything but store the result.");
const FIELD_MANAGER: Parameter = ("fieldManager", "string", "The name that managed fields record.");
const FIELD_VALIDATION: Parameter = ("fieldValidation", "string", "For unknown fields: Ignore, Warn or Strict.");
const FORCE: Parameter = ("force", "boolean", "Lets an apply take fields that other managers own.");
const RESOURCE_VERSION: Parameter = ("resourceVersion", "string", "The version to read at, or to watch from.");
const WRITE: &[Parameter] = &[DRY_RUN, FIELD_MANAGER, FIELD_VALIDATION];
const PATCH: &[Parameter] = &[DRY_RUN, FIELD_MANAGER, FIELD_VALIDATION, FORCE];
const DELETE: &[Parameter] = &[DRY_RUN, ("propagationPolicy", "string", "Orphan, Background or Foreground.")];
const FIELD_SELECTOR: Parameter = ("fieldSelector", "string", "Only the objects whose fields match.");
const LABEL_SELECTOR: Parameter = ("labelSelector", "string", "Only the objects whose labels match.");
const LIST: &[Parameter] = &[
    ("allowWatchBookmarks", "boolean", "Lets a watch send BOOKMARK events."),
    ("continue", "string", "The token that the page before gave."),
    FIELD_SELECTOR,
    LABEL_SELECTOR,
    ("limit", "integer", "The most items in a page."),
    RESOURCE_VERSION,
    ("resourceVersionMatch", "string", "Exact or NotOlderThan."),
    ("sendInitialEvents", "boolean", "Starts a watch with the objects that exist, and a bookmark after them."),
    ("timeoutSeconds", "integer", "When to end a watch."),
    ("watch", "boolean", "Follows changes in place of listing."),
];

const DOCUMENTS: &[&str] = &["application/json", "application/yaml"];
/// A Passthrough resource lacks the first, and only a kind with a message has the last.
const PATCHES: &[&str] = &[
    "application/apply-patch+yaml",
    "application/json-patch+json",
    "application/merge-patch+json",
    "application/strategic-merge-patch+json",
];

/// One URL.
struct Target<'a> {
    path: String,
    /// The middle and the end of its operations' names.
    prefix: &'a str,
    noun: String,
    /// The group, version and kind of its objects.
    kind: Value,
    object: Value,
    verbs: Vec<&'a str>,
}

/// `kind` and `list` refer to the schemas of the resource.
pub fn of(
    resource: &Resource,
    version: &Version,
    is_writable: bool,
    (kind, list): (&Value, &Value),
    components: &mut Components,
) -> Map {
    let (group, plural) = (&resource.name.group, &resource.name.plural);
    let root = path(group, &version.name);
    let served = |wanted: &[&'static str]| -> Vec<&str> {
        wanted.iter().copied().filter(|verb| verbs::of_resource(resource, is_writable).contains(verb)).collect()
    };
    let prefix = camel_case(&format!(
        "{}.{}",
        if group.is_empty() { "core" } else { group.trim_end_matches(".k8s.io") },
        version.name
    ));
    let target = |path, noun, verbs| Target {
        path,
        prefix: &prefix,
        noun,
        kind: json!({"group": group, "version": version.name, "kind": resource.kind}),
        object: kind.clone(),
        verbs,
    };
    let (everywhere, mut targets, mut collections) = (format!("/{root}/{plural}"), Vec::new(), Vec::new());
    if resource.scope != Scope::Cluster {
        let noun = format!("Namespaced{}", resource.kind);
        collections.push((format!("/{root}/namespaces/{{namespace}}/{plural}"), noun));
    }
    if resource.scope == Scope::Namespaced {
        targets.push(target(everywhere, format!("{}ForAllNamespaces", resource.kind), vec!["list"]));
    } else {
        collections.push((everywhere, resource.kind.clone()));
    }
    for (path, noun) in collections {
        for subresource in verbs::subresources(resource, version, is_writable) {
            let name = subresource.name;
            let mut it = target(
                format!("{path}/{{name}}/{name}"),
                format!("{noun}{}", camel_case(name)),
                subresource.verbs.into(),
            );
            if name == "scale" {
                it.object = components.scale();
                // Only a built-in kind's operations name the Scale, as in kube-apiserver.
                if resource.is_built_in() {
                    it.kind =
                        json!({"group": subresource.group, "version": subresource.version, "kind": subresource.kind});
                }
            }
            targets.push(it);
        }
        targets.push(target(format!("{path}/{{name}}"), noun.clone(), served(&["get", "update", "patch", "delete"])));
        targets.push(target(path, noun, served(&["list", "create", "deletecollection"])));
    }
    let patches =
        &PATCHES[usize::from(resource.lifecycle == Lifecycle::Passthrough)..3 + usize::from(resource.has_protobuf())];
    targets.iter().map(|target| (target.path.clone(), target.describe(list, patches, components))).collect()
}

impl Target<'_> {
    fn describe(&self, list: &Value, patches: &[&str], components: &mut Components) -> Value {
        let mut item = json!({});
        for &verb in &self.verbs {
            let object = self.object.clone();
            let (method, action, word, parameters, codes, answer): (_, _, _, &[Parameter], &[&str], _) = match verb {
                "list" => ("get", "list", "list", LIST, &["200"], list.clone()),
                "get" => ("get", "get", "read", &[RESOURCE_VERSION], &["200"], object),
                "create" => ("post", "post", "create", WRITE, &["200", "201", "202"], object),
                "update" => ("put", "put", "replace", WRITE, &["200", "201"], object),
                "patch" => ("patch", "patch", "patch", PATCH, &["200"], object),
                "delete" => ("delete", "delete", "delete", DELETE, &["200", "202"], components.meta("Status")),
                _ => (
                    "delete",
                    verb,
                    "delete",
                    &[DRY_RUN, FIELD_SELECTOR, LABEL_SELECTOR],
                    &["200"],
                    components.meta("Status"),
                ),
            };
            let collection = if verb == "deletecollection" { "Collection" } else { "" };
            let response = json!({"description": "Success", "content": content(DOCUMENTS, &answer)});
            let parameters = parameters.iter().map(|(name, kind, description)| {
                json!({"name": name, "in": "query", "description": description, "schema": {"type": kind}})
            });
            item[method] = json!({
                "operationId": format!("{word}{}{collection}{}", self.prefix, self.noun),
                "parameters": parameters.collect::<Value>(),
                "responses": codes.iter().map(|&code| (code, response.clone())).collect::<Value>(),
                "x-kubernetes-action": action,
                "x-kubernetes-group-version-kind": self.kind,
            });
            item[method]["requestBody"] = match verb {
                "create" | "update" => json!({"content": content(DOCUMENTS, &self.object), "required": true}),
                "patch" => json!({"content": content(patches, &components.meta("Patch")), "required": true}),
                "delete" => json!({"content": content(DOCUMENTS, &components.meta("DeleteOptions"))}),
                _ => continue,
            };
        }
        let in_path = ["name", "namespace"].into_iter().filter(|name| self.path.contains(&format!("{{{name}}}")));
        item["parameters"] = in_path
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
            .collect();
        item
    }
}

fn content(media_types: &[&str], schema: &Value) -> Value {
    media_types.iter().map(|&media_type| (media_type, json!({"schema": schema}))).collect()
}

fn camel_case(words: &str) -> String {
    let capitalised = words.split(['.', '-']).flat_map(|word| {
        word.chars().enumerate().map(|(at, letter)| if at == 0 { letter.to_ascii_uppercase() } else { letter })
    });
    capitalised.collect()
}

/// The start of its URLs, without a slash at either end.
pub fn path(group: &str, version: &str) -> String {
    if group.is_empty() { format!("api/{version}") } else { format!("apis/{group}/{version}") }
}
