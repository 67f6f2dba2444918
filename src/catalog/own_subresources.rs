//! The annotation by which a CRD declares subresources of its own, and the paths that each alone may write.

use super::config_reader::Field;
use super::resource::{Lifecycle, OwnSubresource, Version};
use crate::object::json::Value;
use crate::object::{name, yaml};

pub(super) const ANNOTATION: &str = "stowage.dev/subresources";
const EXAMPLE: &str = "write a name and its paths, such as `approve: [.spec.approved]`";
const TAKEN: [&str; 3] = ["status", "scale", "finalize"];

pub fn read(annotations: &Field, versions: &[Version], lifecycle: &Lifecycle) -> Vec<OwnSubresource> {
    let field = annotations.get(ANNOTATION);
    if field.is_given() && *lifecycle == Lifecycle::Passthrough {
        field.fault("cannot go with the lifecycle Passthrough, which has no subresources");
    }
    field.parsed(|text| parse(text).and_then(|all| check(&all, versions).map(|()| all))).unwrap_or_default()
}

fn parse(text: &str) -> Result<Vec<OwnSubresource>, String> {
    let (declared, repeated) = yaml::parse(text).map_err(|why| format!("is not YAML or JSON: {why}; {EXAMPLE}"))?;
    if let Some(name) = repeated.first() {
        return Err(format!("has {name:?} twice"));
    }
    let Value::Object(declared) = declared else { return Err(format!("must be a mapping; {EXAMPLE}")) };
    let subresource = |(name, paths): (String, Value)| {
        name::check_dns_label(&name).map_err(|why| format!("the name {name:?} {why}"))?;
        if TAKEN.contains(&name.as_str()) {
            return Err(format!("{name:?} is a subresource of Kubernetes; choose another name"));
        }
        let paths = paths.as_array().filter(|paths| !paths.is_empty());
        let paths = paths.ok_or_else(|| format!("{name} needs a list of paths; {EXAMPLE}"))?;
        Ok(OwnSubresource { paths: paths.iter().map(path).collect::<Result<_, _>>()?, name })
    };
    declared.into_iter().map(subresource).collect()
}

fn path(text: &Value) -> Result<Vec<String>, String> {
    let dotted = text.as_str().and_then(|text| text.strip_prefix('.')).filter(|text| !text.contains(['[', '*']));
    let names: Vec<String> = dotted.into_iter().flat_map(|text| text.split('.')).map(str::to_owned).collect();
    match names.first().map(String::as_str) {
        Some("apiVersion" | "kind" | "metadata") => Err(format!("{text} is in the object's type or metadata")),
        Some(_) if names.iter().all(|name| !name.is_empty()) => Ok(names),
        _ => Err(format!("{text} is not a path of field names, such as .spec.approved")),
    }
}

fn check(all: &[OwnSubresource], versions: &[Version]) -> Result<(), String> {
    let overlap = |one: &[String], other: &[String]| one.starts_with(other) || other.starts_with(one);
    let paths: Vec<_> = all.iter().flat_map(|it| &it.paths).collect();
    for (index, path) in paths.iter().enumerate() {
        let shown = format!(".{}", path.join("."));
        if let Some(other) = paths[..index].iter().find(|other| overlap(path, other)) {
            return Err(format!("{shown} overlaps .{}; a field can have only one writer", other.join(".")));
        }
        for version in versions {
            if version.scale.as_ref().is_some_and(|scale| overlap(path, &scale.spec_replicas)) {
                return Err(format!("{shown} overlaps the replicas that `scale` writes"));
            }
            // A write in a version without the field would prune it.
            if version.schema().is_some_and(|schema| !schema.keeps(path)) {
                return Err(format!("{shown} is not in the schema of version {}", version.name));
            }
            // Such a map has one owner, so an apply could not take back what it has set there.
            let mut parents = path.iter().scan(version.schema(), |schema, name| {
                let parent = (*schema)?;
                *schema = parent.member(name);
                Some(parent)
            });
            if parents.any(|it| it.is_atomic_map) {
                return Err(format!("{shown} is inside an atomic map; name the whole map"));
            }
        }
    }
    Ok(())
}
