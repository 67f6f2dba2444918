//! Calls to kube-apiserver, by way of `kubectl proxy`. Each has a connection of its own.

use std::future::poll_fn;
use std::pin::Pin;

use http::{Request, StatusCode};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use crate::history::Failure;
use crate::support::*;

pub const SECRETS: Kind = Kind { plural: "secrets", group: "", kind: "Secret", versions: &["v1"], namespaced: true };
pub const EVENTS: Kind = Kind { plural: "events", kind: "Event", ..SECRETS };

pub const JSON: &str = "application/json";

/// The objects of one kind in one namespace.
#[derive(Clone)]
pub struct Collection {
    address: String,
    path: String,
}

impl Collection {
    pub fn new(address: &str, kind: Kind, namespace: &str) -> Self {
        let root = if kind.group.is_empty() { "api" } else { "apis" };
        let path = format!("/{root}/{}/namespaces/{namespace}/{}", kind.api_version(), kind.plural);
        Self { address: address.to_owned(), path }
    }

    /// `rest` follows the collection's path.
    pub async fn call(&self, method: &str, rest: &str, body: Option<(&str, &Value)>) -> Result<Value, Failure> {
        self.open(method, rest, body).await?.next().await?.ok_or_else(|| Failure::Unknown("an empty answer".into()))
    }

    pub async fn create(&self, object: &Value) -> Result<Value, Failure> {
        self.call("POST", "", Some((JSON, object))).await
    }

    pub async fn page(&self, limit: i64, token: &str) -> Result<Page, Failure> {
        let list = self.call("GET", &format!("?limit={limit}&continue={token}"), None).await?;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Ok(Page {
            items: list["items"].as_array().expect("the items of a list").clone(),
            resource_version: text(&list["metadata"]["resourceVersion"]),
            continue_token: text(&list["metadata"]["continue"]),
            api_version: text(&list["apiVersion"]),
            kind: text(&list["kind"]),
        })
    }

    pub async fn watch(&self, after: u64) -> Result<Lines, Failure> {
        self.open("GET", &format!("?watch=true&allowWatchBookmarks=true&resourceVersion={after}"), None).await
    }

    async fn open(&self, method: &str, rest: &str, body: Option<(&str, &Value)>) -> Result<Lines, Failure> {
        let (media_type, body) =
            body.map_or((JSON, String::new()), |(media_type, body)| (media_type, body.to_string()));
        let request = Request::builder().method(method).uri(format!("{}{rest}", self.path));
        let request = request.header("host", &self.address).header("content-type", media_type).body(body).unwrap();
        let stream = TcpStream::connect(&self.address).await.map_err(lost)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(lost)?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await.map_err(lost)?.into_parts();
        let mut lines = Lines { body, unread: Vec::new() };
        match head.status {
            StatusCode::OK | StatusCode::CREATED => Ok(lines),
            _ => Err(failure(&lines.next().await?.unwrap_or_default())),
        }
    }
}

/// kube-apiserver ends each answer, and each event of a watch, with a newline.
pub struct Lines {
    body: Incoming,
    unread: Vec<u8>,
}

impl Lines {
    pub async fn next(&mut self) -> Result<Option<Value>, Failure> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let line: Value = serde_json::from_slice(self.unread.drain(..=end).as_slice()).map_err(lost)?;
                return if line["type"] == "ERROR" { Err(failure(&line["object"])) } else { Ok(Some(line)) };
            }
            let Some(frame) = poll_fn(|context| Pin::new(&mut self.body).poll_frame(context)).await else {
                return Ok(None);
            };
            self.unread.extend(frame.map_err(lost)?.data_ref().into_iter().flatten());
        }
    }
}

/// kube-apiserver does not say whether a write was applied, except by these reasons.
fn failure(status: &Value) -> Failure {
    match status["reason"].as_str().unwrap_or_default() {
        reason @ ("NotFound" | "AlreadyExists" | "Conflict" | "Expired" | "Invalid") => Failure::Refused(reason.into()),
        _ => Failure::Unknown(format!("{}: {}", status["code"], status["message"])),
    }
}

fn lost(_: impl std::error::Error) -> Failure {
    Failure::Unknown("a transport error".into())
}
