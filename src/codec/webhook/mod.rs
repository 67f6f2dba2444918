//! Calls a CRD's conversion webhook.

mod client;
mod review;
#[cfg(test)]
mod tests;

use crate::catalog::Resource;
use crate::object::json::Map;
use crate::object::{GroupResource, Status};
use client::{Client, TIMEOUT};
use review::Review;

/// An answer may be this many times as large as its request, and `SPARE_BYTES` more.
const MAX_GROWTH: usize = 4;
const SPARE_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub struct Caller {
    resource: GroupResource,
    review_api_version: String,
    client: Client,
}

impl Caller {
    /// `None` if the resource has no webhook. Does no I/O.
    pub fn of(resource: &Resource) -> Option<Self> {
        let webhook = resource.webhook.as_ref()?;
        Some(Self {
            resource: resource.name.clone(),
            review_api_version: format!("apiextensions.k8s.io/{}", webhook.review_version),
            client: Client::new(webhook.address.url(), webhook.ca_certificates.clone()),
        })
    }

    /// One call. Gives as many objects as it took, in their order.
    pub async fn convert(&self, objects: Vec<Map>, api_version: &str) -> Result<Vec<Map>, Status> {
        let review = Review::new(&self.review_api_version, objects, api_version);
        let request = review.request();
        let limit = request.len() * MAX_GROWTH + SPARE_BYTES;
        let answer = tokio::time::timeout(TIMEOUT, self.client.post(request, limit)).await;
        let answer = answer.unwrap_or_else(|_| Err(format!("it did not answer within {TIMEOUT:?}")));
        answer.and_then(|answer| review.accept(&answer)).map_err(|why| {
            let (resource, url) = (&self.resource, self.client.url());
            Status::internal(format_args!(
                "the conversion webhook of {resource} ({url}) failed to convert to {api_version}: {why}"
            ))
        })
    }
}
