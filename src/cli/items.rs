//! Objects as the server sends them, and the pages of a list of any size.

use futures::StreamExt;
use tokio::sync::mpsc;
use tonic::Status;

use super::client::Client;
use super::{Error, output};
use crate::api::{Document, ListRequest, StreamListRequest, StreamListResponse, UnreadableValue, View};
use crate::object::json::{self, Value, scan};

/// A value under a key that this server lacks is intact.
pub const BEYOND_REPAIR: &str = "only if no encryption key can bring it back";

/// A file is decoded several pages at a time.
const PAGES_AHEAD: usize = 48;

/// An object, or its row of a table.
pub struct Item {
    /// JSON text. Of a row, only the metadata, unless more was asked for.
    pub text: String,
    pub cells: Vec<Value>,
}

impl Item {
    /// Empty if the object has none.
    pub fn metadata(&self, name: &str) -> String {
        scan::at(&self.text, &["metadata", name]).and_then(scan::string).unwrap_or_default().into_owned()
    }
}

#[derive(Default)]
pub struct Items {
    /// A table's `columnDefinitions`. In a watch, only the first event has them.
    pub columns: Vec<Value>,
    pub items: Vec<Item>,
}

impl Items {
    pub fn read(documents: impl IntoIterator<Item = Document>, view: View) -> Self {
        let mut read = Self::default();
        for document in documents {
            let text = document.as_json().unwrap_or_default();
            if !matches!(view, View::Table | View::TableWithObjects) {
                read.items.push(Item { text: text.to_owned(), cells: Vec::new() });
                continue;
            }
            read.columns = array(text, "columnDefinitions");
            let rows = scan::at(text, &["rows"]).unwrap_or_default();
            read.items.extend(scan::items(rows, 0).map(|row| &rows[row]).map(|row| Item {
                text: scan::at(row, &["object"]).unwrap_or_default().to_owned(),
                cells: array(row, "cells"),
            }));
        }
        read
    }
}

fn array(text: &str, name: &str) -> Vec<Value> {
    match scan::at(text, &[name]).map(|member| json::parse(member.as_bytes())) {
        Some(Ok(Value::Array(items))) => items,
        _ => Vec::new(),
    }
}

pub struct Page {
    pub items: Items,
    pub resource_version: String,
    pub remaining: Option<u64>,
    pub unreadable: Vec<Error>,
}

pub struct Pages<'a> {
    client: &'a Client,
    resource: String,
    view: View,
    responses: mpsc::Receiver<Result<StreamListResponse, Status>>,
}

impl<'a> Pages<'a> {
    pub async fn open(client: &'a Client, request: ListRequest) -> Result<Self, Status> {
        let (resource, view) = (request.resource.clone(), request.view());
        let mut stream = client.call(client.storage().stream_list(StreamListRequest { list: Some(request) })).await?;
        // In a task, so that a file's next pages are decoded while this one is printed.
        let (sender, responses) = mpsc::channel(if client.is_of_file() { PAGES_AHEAD } else { 1 });
        tokio::spawn(async move {
            while let Some(response) = stream.next().await
                && sender.send(response).await.is_ok()
            {}
        });
        Ok(Self { client, resource, view, responses })
    }

    pub async fn next(&mut self) -> Result<Option<Page>, Status> {
        let received = async { self.responses.recv().await.transpose() };
        let Some(response) = self.client.in_time(received).await? else { return Ok(None) };
        let page = response.page.unwrap_or_default();
        output::warn(&page.warnings);
        Ok(Some(Page {
            items: Items::read(page.items, self.view),
            resource_version: page.resource_version,
            remaining: page.remaining_item_count.and_then(|count| count.try_into().ok()),
            unreadable: page.unreadable.iter().map(|value| self.unreadable(value)).collect(),
        }))
    }

    fn unreadable(&self, UnreadableValue { key, namespace, name, reason, .. }: &UnreadableValue) -> Error {
        let mut message = format!("cannot read {key}: {reason}");
        if self.client.is_of_file() {
            message += "; if it is encrypted, give that day's EncryptionConfiguration with -c";
        } else if !name.is_empty() {
            let flag = if namespace.is_empty() { "" } else { " -n " };
            let command = format!("stowage delete {} {name}{flag}{namespace} --unreadable", self.resource);
            message += &format!("; {BEYOND_REPAIR}, `{command}` destroys it");
        }
        Error::new(output::inline(&message))
    }
}
