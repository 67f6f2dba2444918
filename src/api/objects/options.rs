//! The options of requests, from their wire types to the registry's.

use std::time::Duration;

use super::proto;
use crate::object::Status;
use crate::registry::view::{Heading, RowObject, View};
use crate::registry::{FieldValidation, ListOptions, Preconditions, UpdateOptions, VersionMatch, WriteOptions};
use crate::server::target::{MAX_TTL, ttl};
use crate::store::Footprint;

const MIN_BOOKMARK_INTERVAL: Duration = Duration::from_millis(100);

/// A value from a newer client is refused, never taken for the default.
pub fn known<E: TryFrom<i32>>(value: i32, field: &str) -> Result<E, Status> {
    E::try_from(value).map_err(|_| Status::bad_request(format_args!("`{field}` has the unknown value {value}")))
}

pub fn bookmark_interval(given: Option<prost_types::Duration>) -> Result<Option<Duration>, Status> {
    let read = |given| match Duration::try_from(given) {
        Ok(every) if every.is_zero() || (MIN_BOOKMARK_INTERVAL..=MAX_TTL).contains(&every) => Ok(every),
        _ => Err(Status::bad_request("`bookmark_interval` must be zero, or from 100 ms to a hundred years")),
    };
    given.map(read).transpose()
}

pub fn write(options: Option<proto::WriteOptions>, footprint: Footprint) -> Result<WriteOptions, Status> {
    let options = options.unwrap_or_default();
    Ok(WriteOptions {
        dry_run: options.dry_run,
        ttl: ttl(options.ttl)?.unwrap_or_default(),
        manager: options.field_manager,
        footprint,
        validation: match known(options.field_validation, "field_validation")? {
            proto::FieldValidation::Unspecified => FieldValidation::Warn,
            proto::FieldValidation::Ignore => FieldValidation::Ignore,
            proto::FieldValidation::Strict => FieldValidation::Strict,
        },
    })
}

pub fn update(request: &mut proto::GuaranteedUpdateRequest, footprint: Footprint) -> Result<UpdateOptions, Status> {
    Ok(UpdateOptions {
        write: write(request.options.take(), footprint)?,
        preconditions: preconditions(request.preconditions.take()),
        allow_create: request.allow_create,
        unconditional: request.unconditional,
        force: request.force,
    })
}

pub fn list(request: &proto::ListRequest) -> Result<ListOptions<'_>, Status> {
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
            proto::ResourceVersionMatch::Unspecified => None,
            proto::ResourceVersionMatch::NotOlderThan => Some(VersionMatch::NotOlderThan),
            proto::ResourceVersionMatch::Exact => Some(VersionMatch::Exact),
        },
    })
}

pub fn view(view: i32) -> Result<View, Status> {
    Ok(match known(view, "view")? {
        proto::View::Unspecified => View::Whole,
        proto::View::Metadata => View::Metadata,
        proto::View::Table => View::Table(RowObject::Metadata, Heading::Included),
        proto::View::TableWithObjects => View::Table(RowObject::Whole, Heading::Included),
        proto::View::TableCellsOnly => View::Table(RowObject::Nothing, Heading::Included),
    })
}

pub fn preconditions(given: Option<proto::Preconditions>) -> Preconditions {
    given.map(|given| Preconditions { uid: given.uid, version: given.resource_version }).unwrap_or_default()
}
