//! The options of requests, from their wire types to the registry's.

use std::time::Duration;

use super::api;
use crate::object::Status;
use crate::registry::view::{Heading, RowObject, View};
use crate::registry::{
    DeleteOptions, FieldValidation, ListOptions, Preconditions, Propagation, UpdateOptions, VersionMatch, WriteOptions,
};
use crate::store::Ttl;

/// Well below the longest lease that etcd grants.
const MAX_TTL: Duration = Duration::from_secs(100 * 365 * 86_400);
const MIN_BOOKMARK_INTERVAL: Duration = Duration::from_millis(100);

/// A value from a newer client is refused, never taken for the default.
pub fn known<E: TryFrom<i32>>(value: i32, field: &str) -> Result<E, Status> {
    E::try_from(value).map_err(|_| Status::bad_request(format_args!("`{field}` has the unknown value {value}")))
}

pub fn ttl(given: Option<prost_types::Duration>) -> Result<Option<Ttl>, Status> {
    let read = |given| match Duration::try_from(given) {
        Ok(Duration::ZERO) => Ok(Ttl::Never),
        Ok(duration) if duration <= MAX_TTL => Ok(Ttl::After(duration)),
        _ => Err(Status::bad_request("`ttl` must be from zero to a hundred years")),
    };
    given.map(read).transpose()
}

pub fn bookmark_interval(given: Option<prost_types::Duration>) -> Result<Option<Duration>, Status> {
    let read = |given| match Duration::try_from(given) {
        Ok(every) if every.is_zero() || (MIN_BOOKMARK_INTERVAL..=MAX_TTL).contains(&every) => Ok(every),
        _ => Err(Status::bad_request("`bookmark_interval` must be zero, or from 100 ms to a hundred years")),
    };
    given.map(read).transpose()
}

pub fn write(options: Option<api::WriteOptions>) -> Result<WriteOptions, Status> {
    let options = options.unwrap_or_default();
    Ok(WriteOptions {
        dry_run: options.dry_run,
        ttl: ttl(options.ttl)?.unwrap_or_default(),
        manager: options.field_manager,
        validation: match known(options.field_validation, "field_validation")? {
            api::FieldValidation::Unspecified => FieldValidation::Warn,
            api::FieldValidation::Ignore => FieldValidation::Ignore,
            api::FieldValidation::Strict => FieldValidation::Strict,
        },
    })
}

pub fn update(request: &mut api::GuaranteedUpdateRequest) -> Result<UpdateOptions, Status> {
    Ok(UpdateOptions {
        write: write(request.options.take())?,
        preconditions: preconditions(request.preconditions.take()),
        allow_create: request.allow_create,
        unconditional: request.unconditional,
        force: request.force,
    })
}

pub fn delete(options: Option<api::DeleteOptions>) -> Result<DeleteOptions, Status> {
    let options = options.unwrap_or_default();
    let propagation = match known(options.propagation, "propagation")? {
        api::Propagation::Unspecified => None,
        api::Propagation::Background => Some(Propagation::Background),
        api::Propagation::Foreground => Some(Propagation::Foreground),
        api::Propagation::Orphan => Some(Propagation::Orphan),
    };
    Ok(DeleteOptions { preconditions: preconditions(options.preconditions), propagation, dry_run: options.dry_run })
}

pub fn list(request: &api::ListRequest) -> Result<ListOptions<'_>, Status> {
    let limit = usize::try_from(request.limit).map_err(|_| Status::bad_request("`limit` must not be negative"))?;
    Ok(ListOptions {
        namespace: &request.namespace,
        name: &request.name,
        labels: &request.label_selector,
        fields: &request.field_selector,
        limit: (limit > 0).then_some(limit),
        continue_token: &request.continue_token,
        version: &request.resource_version,
        version_match: match known(request.resource_version_match, "resource_version_match")? {
            api::ResourceVersionMatch::Unspecified => None,
            api::ResourceVersionMatch::NotOlderThan => Some(VersionMatch::NotOlderThan),
            api::ResourceVersionMatch::Exact => Some(VersionMatch::Exact),
        },
    })
}

pub fn view(view: i32) -> Result<View, Status> {
    Ok(match known(view, "view")? {
        api::View::Unspecified => View::Whole,
        api::View::Metadata => View::Metadata,
        api::View::Table => View::Table(RowObject::Metadata, Heading::Included),
        api::View::TableWithObjects => View::Table(RowObject::Whole, Heading::Included),
        api::View::TableCellsOnly => View::Table(RowObject::Nothing, Heading::Included),
    })
}

fn preconditions(given: Option<api::Preconditions>) -> Preconditions {
    given.map(|given| Preconditions { uid: given.uid, version: given.resource_version }).unwrap_or_default()
}
