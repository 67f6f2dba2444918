//! How a CRD's versions are converted: by changing `apiVersion` alone, or by a webhook.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::config_reader::{self, Field};
use crate::object::name;

const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

#[derive(Debug, PartialEq, Eq)]
pub struct Webhook {
    pub address: WebhookAddress,
    /// Empty for the system's roots.
    pub ca_certificates: Vec<CertificateDer<'static>>,
    /// The version of ConversionReview that it prefers among those that we speak.
    pub review_version: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum WebhookAddress {
    Url(String),
    Service { namespace: String, name: String, path: String, port: u16 },
}

impl WebhookAddress {
    pub fn url(&self) -> String {
        match self {
            Self::Url(url) => url.clone(),
            Self::Service { namespace, name, path, port } => format!("https://{name}.{namespace}.svc:{port}{path}"),
        }
    }
}

pub fn read(conversion: &Field) -> Option<Webhook> {
    conversion.expect_mapping();
    let (strategy, webhook) = (conversion.get("strategy"), conversion.get("webhook"));
    match strategy.text() {
        Some("Webhook") if webhook.required().is_given() => return read_webhook(&webhook),
        Some("None") | None if webhook.is_given() => webhook.fault("is allowed only with the strategy \"Webhook\""),
        Some("Webhook" | "None") | None => {}
        Some(other) => {
            strategy.fault_with(
                format!("{other:?} is not a strategy"),
                config_reader::suggest(other, &["None", "Webhook"]),
            );
        }
    }
    None
}

fn read_webhook(webhook: &Field) -> Option<Webhook> {
    webhook.expect_mapping();
    let client = webhook.get("clientConfig");
    client.expect_mapping();
    let review_version = review_version(&webhook.get("conversionReviewVersions"));
    let ca_certificates = client.get("caBundle").parsed(parse_ca_bundle).unwrap_or_default();
    let (url, service) = (client.get("url"), client.get("service"));
    let address = match (url.is_given(), service.is_given()) {
        (true, false) => url.parsed(parse_url),
        (false, true) => read_service(&service),
        _ => {
            client.fault("needs exactly one of url and service");
            None
        }
    };
    Some(Webhook { address: address?, ca_certificates, review_version: review_version? })
}

fn parse_ca_bundle(text: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).map_err(|_| "must be base64")?;
    let is_usable = |it: &CertificateDer| RootCertStore::empty().add(it.clone()).is_ok();
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&pem).map_while(Result::ok).filter(is_usable).collect();
    // Many published CRDs hold a lone newline here, until an injector fills in the real bundle.
    if certificates.is_empty() && !pem.trim_ascii().is_empty() {
        return Err("must hold a PEM certificate".to_owned());
    }
    Ok(certificates)
}

fn review_version(list: &Field) -> Option<String> {
    let items = list.required_items();
    let mut versions: Vec<String> = Vec::new();
    for item in &items {
        match item.required().name(name::check_dns_label) {
            Some(version) if versions.iter().any(|earlier| earlier == version) => item.fault("is listed twice"),
            version => versions.extend(version.map(str::to_owned)),
        }
    }
    let spoken = versions.into_iter().find(|version| REVIEW_VERSIONS.contains(&version.as_str()));
    if !items.is_empty() && spoken.is_none() {
        list.fault(format!("must include {}", REVIEW_VERSIONS.join(" or ")));
    }
    spoken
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
    service.expect_mapping();
    let [namespace, name] = ["namespace", "name"].map(|member| service.get(member).required().text());
    let path = service
        .get("path")
        .parsed(|path| if path.starts_with('/') { Ok(path.to_owned()) } else { Err("must start with /".to_owned()) });
    let port = service.get("port").integer(1..=u16::MAX).unwrap_or(443);
    let (namespace, name) = (namespace?.to_owned(), name?.to_owned());
    Some(WebhookAddress::Service { namespace, name, path: path.unwrap_or_default(), port })
}
