//! A lease's ID is its TTL. So nothing is stored, and an ID holds on every replica and through every move.

use std::time::Duration;

use tonic::Status;

use super::errors;
use super::wire::{LeaseGrantRequest, LeaseGrantResponse};

/// Keeps a small number from being taken for a lease.
const MARK: i64 = 1 << 62;
/// etcd's own limit.
const MAX_SECONDS: i64 = 9_000_000_000;

pub fn grant(request: &LeaseGrantRequest) -> Result<LeaseGrantResponse, Status> {
    match request.ttl.max(1) {
        _ if request.id != 0 => Err(errors::unserved("a lease with a chosen ID", "the ID of a lease is its TTL")),
        ttl @ ..=MAX_SECONDS => Ok(LeaseGrantResponse { header: Some(Default::default()), id: MARK | ttl, ttl }),
        _ => Err(Status::out_of_range("etcdserver: too large lease TTL")),
    }
}

pub fn ttl_of(id: i64) -> Result<Option<Duration>, Status> {
    match id ^ MARK {
        MARK => Ok(None),
        seconds @ 1..=MAX_SECONDS => Ok(Some(Duration::from_secs(seconds.unsigned_abs()))),
        _ => Err(Status::not_found("etcdserver: requested lease not found")),
    }
}
