//! How a CRD's versions are converted: by changing `apiVersion` alone, or by a webhook.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::fields::{self, Field};
use crate::object::name;

const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

#[derive(Debug, PartialEq, Eq)]
pub struct Webhook {
    pub address: WebhookAddress,
    /// PEM. Empty for the system's roots.
    pub ca_bundle: Vec<u8>,
    /// The versions of ConversionReview that it takes, the preferred one first.
    pub review_versions: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum WebhookAddress {
    Url(String),
    Service { namespace: String, name: String, path: String, port: u16 },
}

pub fn read(conversion: &Field) -> Option<Webhook> {
    conversion.expect_members(&["strategy", "webhook"]);
    let (strategy, webhook) = (conversion.get("strategy"), conversion.get("webhook"));
    match strategy.text() {
        Some("Webhook") if webhook.required().is_given() => return read_webhook(&webhook),
        Some("None") | None if webhook.is_given() => webhook.fault("is allowed only with the strategy \"Webhook\""),
        Some("Webhook" | "None") | None => {}
        Some(other) => {
            strategy.fault_with(format!("{other:?} is not a strategy"), fields::suggest(other, &["None", "Webhook"]));
        }
    }
    None
}

fn read_webhook(webhook: &Field) -> Option<Webhook> {
    webhook.expect_members(&["clientConfig", "conversionReviewVersions"]);
    let client = webhook.get("clientConfig");
    client.expect_members(&["url", "service", "caBundle"]);
    let review_versions = review_versions(&webhook.get("conversionReviewVersions"));
    let decode = |text: &str| BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
    let ca_bundle = client.get("caBundle").parsed(|text| decode(text).map_err(|_| "must be base64".to_owned()));
    let (url, service) = (client.get("url"), client.get("service"));
    let address = match (url.is_given(), service.is_given()) {
        (true, false) => url.parsed(parse_url),
        (false, true) => read_service(&service),
        _ => {
            client.fault("needs exactly one of url and service");
            None
        }
    };
    Some(Webhook { address: address?, ca_bundle: ca_bundle.unwrap_or_default(), review_versions })
}

fn review_versions(list: &Field) -> Vec<String> {
    let items = list.required_items();
    let mut versions: Vec<String> = Vec::new();
    for item in &items {
        match item.required().name(name::check_dns_label) {
            Some(version) if versions.iter().any(|earlier| earlier == version) => item.fault("is listed twice"),
            version => versions.extend(version.map(str::to_owned)),
        }
    }
    if !items.is_empty() && !versions.iter().any(|version| REVIEW_VERSIONS.contains(&version.as_str())) {
        list.fault(format!("must include {}", REVIEW_VERSIONS.join(" or ")));
    }
    versions
}

fn parse_url(url: &str) -> Result<WebhookAddress, String> {
    let rest = url.strip_prefix("https://").ok_or("must start with https://")?;
    let authority = rest.split('/').next().unwrap_or_default();
    if authority.is_empty() || authority.contains('@') || rest.contains(['?', '#']) {
        return Err("must have a host, and no user, query or fragment".to_owned());
    }
    Ok(WebhookAddress::Url(url.to_owned()))
}

fn read_service(service: &Field) -> Option<WebhookAddress> {
    service.expect_members(&["namespace", "name", "path", "port"]);
    let [namespace, name] = ["namespace", "name"].map(|member| service.get(member).required().text());
    let path = service
        .get("path")
        .parsed(|path| if path.starts_with('/') { Ok(path.to_owned()) } else { Err("must start with /".to_owned()) });
    let port = service.get("port").integer(1..=u16::MAX).unwrap_or(443);
    let (namespace, name) = (namespace?.to_owned(), name?.to_owned());
    Some(WebhookAddress::Service { namespace, name, path: path.unwrap_or_default(), port })
}
