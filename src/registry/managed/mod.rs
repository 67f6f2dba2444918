//! Who owns which field: `metadata.managedFields`, and server-side apply.

use jiff::Timestamp;

use super::Endpoint;
use super::subresource::Facet;
use crate::object::Status;
use crate::object::json::Map;

/// One manager's write, through one facet.
pub(super) struct Writer<'a> {
    pub endpoint: &'a Endpoint,
    pub facet: Facet<'a>,
    pub manager: &'a str,
    pub now: Timestamp,
}

impl Writer<'_> {
    pub async fn track(&self, _before: Option<&Map>, _changed: &mut Map) -> Result<(), Status> {
        Ok(())
    }

    pub async fn apply(&self, _before: Option<&Map>, _applied: &Map, _force: bool) -> Result<Map, Status> {
        Err(Status::bad_request("server-side apply is not served yet"))
    }
}

pub(super) fn lend_to_scale(_endpoint: &Endpoint, _parent: &Map, _scale: &mut Map) {}

pub(super) fn take_from_scale(_endpoint: &Endpoint, _scale: &Map, _parent: &mut Map) {}

pub(super) fn keep_times(_old: &Map, _new: &mut Map) {}
