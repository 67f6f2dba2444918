//! A Passthrough resource that a frontend declares at run time.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::crd::{check_kind, check_label};
use super::resource::Registration;
use super::{Lifecycle, Resource, Version, key_prefix};
use crate::object::status::excerpt;
use crate::object::{GroupResource, name};

const MAX_PREFIX_BYTES: usize = 512;

impl Registration {
    pub fn parse_name(text: &str) -> Result<GroupResource, String> {
        let name = GroupResource::parse(text);
        let refuse =
            |part, fault| format!("the resource {:?} is not <plural>.<group>: its {part} {fault}", excerpt(text, 100));
        name::check_dns_label(&name.plural).map_err(|fault| refuse("plural", fault))?;
        name::check_dns_subdomain(&name.group).map_err(|fault| refuse("group", fault))?;
        Ok(name)
    }

    /// The resource holds the registration in its normal form.
    pub fn into_resource(self, name: &str) -> Result<Resource, String> {
        let (name, Self { kind, version, scope, prefix, resource_prefix }) = (Self::parse_name(name)?, self);
        check_kind(&kind).map_err(|fault| format!("the kind {:?} {fault}", excerpt(&kind, 100)))?;
        check_label(&version).map_err(|fault| format!("the version {:?} {fault}", excerpt(&version, 100)))?;
        let prefix = normal("prefix", prefix, key_prefix::prefix)?;
        let resource_prefix = normal("resource prefix", resource_prefix, key_prefix::resource_prefix)?;
        Ok(Resource {
            key_prefix: resource_prefix.clone().unwrap_or_else(|| format!("{}/{}", name.group, name.plural)),
            kind: kind.clone(),
            list_kind: format!("{kind}List"),
            singular: kind.to_ascii_lowercase(),
            short_names: Vec::new(),
            categories: Vec::new(),
            scope,
            lifecycle: Lifecycle::Passthrough,
            own_subresources: Vec::new(),
            webhook: None,
            versions: vec![Version::bare(&name.group, &version)],
            storage_version: version.clone(),
            origin: "registered at run time".to_owned(),
            fingerprint: BuildHasherDefault::<DefaultHasher>::new().hash_one((&kind, &version, scope)),
            is_placeholder: false,
            built_in: None,
            registration: Some(Box::new(Self { kind, version, scope, prefix, resource_prefix })),
            name,
        })
    }
}

fn normal(
    what: &str,
    text: Option<String>,
    parse: fn(&str) -> Result<String, String>,
) -> Result<Option<String>, String> {
    let Some(text) = text else { return Ok(None) };
    let parsed = Some(&text).filter(|text| text.len() <= MAX_PREFIX_BYTES).map(|text| parse(text)).transpose();
    match parsed.map_err(|fault| format!("the {what} {fault}"))? {
        // The normal form may have gained a slash, and has to pass here again when it is read.
        Some(normal) if normal.len() <= MAX_PREFIX_BYTES => Ok(Some(normal)),
        _ => Err(format!("the {what} must be no more than {MAX_PREFIX_BYTES} bytes")),
    }
}
