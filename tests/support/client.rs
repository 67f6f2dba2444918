//! A client for one kind in one namespace, with JSON in and JSON out.
//!
//! Each verb has a short form, and a long one that may edit the request before it is sent:
//! `widgets.list_with(|request| request.limit = 2)`.

use serde_json::Value;
use stowage::api::guaranteed_update_request::Change;
use stowage::api::guaranteed_update_stream_request::{Proposal, Step as Ask, Verdict};
use stowage::api::guaranteed_update_stream_response::Step as Answer;
use stowage::api::storage_client::StorageClient;
use stowage::api::{self, Document};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::transport::Channel;

use super::{Kind, Watcher};

/// A request with the three fields that say which collection is meant, and any others given.
macro_rules! request {
    ($objects:expr, $request:ident { $($field:ident: $value:expr),* }) => {
        api::$request {
            resource: $objects.kind.resource(),
            version: $objects.kind.versions[0].to_owned(),
            namespace: $objects.namespace.clone(),
            $($field: $value.into(),)*
            ..Default::default()
        }
    };
}

#[derive(Clone)]
pub struct Objects {
    client: StorageClient<Channel>,
    kind: Kind,
    namespace: String,
}

#[derive(Debug)]
pub struct Page {
    pub items: Vec<Value>,
    pub resource_version: String,
    pub continue_token: String,
    pub api_version: String,
    pub kind: String,
}

impl From<api::ListResponse> for Page {
    fn from(response: api::ListResponse) -> Self {
        let api::ListResponse { items, resource_version, continue_token, api_version, kind, .. } = response;
        let items = items.into_iter().map(|item| parse(Some(item))).collect();
        Self { items, resource_version, continue_token, api_version, kind }
    }
}

impl Objects {
    pub fn new(client: StorageClient<Channel>, kind: Kind) -> Self {
        Self { client, kind, namespace: if kind.namespaced { "default" } else { "" }.to_owned() }
    }

    pub fn namespace(&self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self.clone() }
    }

    /// The generated client, on the same connection.
    pub fn raw(&self) -> StorageClient<Channel> {
        self.client.clone()
    }

    /// Creates an object that a test needs to be there.
    pub async fn add(&self, name: &str, spec: Value) -> Value {
        self.create(&self.kind.object(name, spec)).await.unwrap()
    }

    pub async fn create(&self, object: &Value) -> Result<Value, Status> {
        self.create_with(object, |_| ()).await
    }

    pub async fn create_with(
        &self,
        object: &Value,
        edit: impl FnOnce(&mut api::CreateRequest),
    ) -> Result<Value, Status> {
        let request = edited(request!(self, CreateRequest { object: document(object) }), edit);
        Ok(parse(self.raw().create(request).await?.into_inner().object))
    }

    /// Sends a document of any encoding, and returns the answer's as it came.
    pub async fn create_document(&self, body: api::document::Body) -> Result<api::document::Body, Status> {
        let request = request!(self, CreateRequest { object: Document { body: Some(body) } });
        Ok(self.raw().create(request).await?.into_inner().object.and_then(|object| object.body).expect("an object"))
    }

    pub fn get_request(&self, name: &str) -> api::GetRequest {
        request!(self, GetRequest { name: name })
    }

    pub async fn get(&self, name: &str) -> Result<Value, Status> {
        self.get_with(name, |_| ()).await
    }

    pub async fn get_with(&self, name: &str, edit: impl FnOnce(&mut api::GetRequest)) -> Result<Value, Status> {
        Ok(parse(self.raw().get(edited(self.get_request(name), edit)).await?.into_inner().object))
    }

    pub async fn list(&self) -> Result<Page, Status> {
        self.list_with(|_| ()).await
    }

    pub async fn list_with(&self, edit: impl FnOnce(&mut api::ListRequest)) -> Result<Page, Status> {
        Ok(self.raw().list(edited(request!(self, ListRequest {}), edit)).await?.into_inner().into())
    }

    pub async fn stream_list_with(&self, edit: impl FnOnce(&mut api::ListRequest)) -> Result<Vec<Page>, Status> {
        let list = Some(edited(request!(self, ListRequest {}), edit));
        let mut stream = self.raw().stream_list(api::StreamListRequest { list }).await?.into_inner();
        let mut pages = Vec::new();
        while let Some(response) = stream.message().await? {
            pages.push(response.page.expect("a page").into());
        }
        Ok(pages)
    }

    /// From after a resource version, or with `""` from the objects that exist.
    pub async fn watch(&self, resource_version: &str) -> Result<Watcher, Status> {
        self.watch_with(|request| request.resource_version = resource_version.to_owned()).await
    }

    pub async fn watch_with(&self, edit: impl FnOnce(&mut api::WatchRequest)) -> Result<Watcher, Status> {
        Watcher::establish(self.raw().watch(edited(request!(self, WatchRequest {}), edit)).await?.into_inner()).await
    }

    pub async fn replace(&self, object: &Value) -> Result<Value, Status> {
        self.update_with(name_of(object), Change::Replace(document(object)), |_| ()).await
    }

    /// A merge patch.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<Value, Status> {
        self.update_with(name, Change::MergePatch(document(&patch)), |_| ()).await
    }

    pub async fn update_with(
        &self,
        name: &str,
        change: Change,
        edit: impl FnOnce(&mut api::GuaranteedUpdateRequest),
    ) -> Result<Value, Status> {
        let request = edited(request!(self, GuaranteedUpdateRequest { name: name, change: change }), edit);
        Ok(parse(self.raw().guaranteed_update(request).await?.into_inner().object))
    }

    /// GuaranteedUpdateStream: `propose` answers each current object, which is null if there is none.
    pub async fn update_stream(
        &self,
        name: &str,
        edit: impl FnOnce(&mut api::GuaranteedUpdateRequest),
        propose: impl AsyncFnMut(Value) -> Value,
    ) -> Result<api::GuaranteedUpdateResponse, Status> {
        self.update_stream_with_ttl(name, None, edit, propose).await
    }

    /// Each proposal has this TTL.
    pub async fn update_stream_with_ttl(
        &self,
        name: &str,
        ttl: Option<prost_types::Duration>,
        edit: impl FnOnce(&mut api::GuaranteedUpdateRequest),
        mut propose: impl AsyncFnMut(Value) -> Value,
    ) -> Result<api::GuaranteedUpdateResponse, Status> {
        let ask = |step| api::GuaranteedUpdateStreamRequest { step: Some(step) };
        let (sender, receiver) = mpsc::channel(1);
        let start = edited(request!(self, GuaranteedUpdateRequest { name: name }), edit);
        sender.send(ask(Ask::Start(start))).await.unwrap();
        let mut answers = self.raw().guaranteed_update_stream(ReceiverStream::new(receiver)).await?.into_inner();
        loop {
            match answers.message().await?.and_then(|answer| answer.step).expect("a current object or a result") {
                Answer::Result(result) => return Ok(result),
                Answer::Review(_) => panic!("no review was asked for"),
                Answer::Current(current) => {
                    let next = propose(current.object.map_or(Value::Null, |object| parse(Some(object)))).await;
                    let proposal = Proposal { object: Some(document(&next)), ttl };
                    // If the server has ended the call, the next read says why.
                    let _ = sender.send(ask(Ask::Proposal(proposal))).await;
                }
            }
        }
    }

    /// GuaranteedUpdateStream with a change and `review`: `judge` sees the old object, or null, and the final one.
    pub async fn update_reviewed(
        &self,
        name: &str,
        change: Change,
        edit: impl FnOnce(&mut api::GuaranteedUpdateRequest),
        mut judge: impl AsyncFnMut(Value, Value) -> Verdict,
    ) -> Result<api::GuaranteedUpdateResponse, Status> {
        let ask = |step| api::GuaranteedUpdateStreamRequest { step: Some(step) };
        let (sender, receiver) = mpsc::channel(1);
        let start = edited(request!(self, GuaranteedUpdateRequest { name: name, change: change, review: true }), edit);
        sender.send(ask(Ask::Start(start))).await.unwrap();
        let mut answers = self.raw().guaranteed_update_stream(ReceiverStream::new(receiver)).await?.into_inner();
        loop {
            match answers.message().await?.and_then(|answer| answer.step).expect("a review or a result") {
                Answer::Result(result) => return Ok(result),
                Answer::Current(_) => panic!("the change was given"),
                Answer::Review(review) => {
                    let old = review.old_object.map_or(Value::Null, |object| parse(Some(object)));
                    let _ = sender.send(ask(Ask::Verdict(judge(old, parse(review.object)).await))).await;
                }
            }
        }
    }

    pub async fn delete_with(&self, name: &str, options: api::DeleteOptions) -> Result<api::DeleteResponse, Status> {
        Ok(self.raw().delete(request!(self, DeleteRequest { name: name, options: options })).await?.into_inner())
    }

    pub async fn delete(&self, name: &str) -> Result<api::DeleteResponse, Status> {
        Ok(self.raw().delete(request!(self, DeleteRequest { name: name })).await?.into_inner())
    }

    pub async fn delete_all(&self) -> Result<api::DeleteCollectionResponse, Status> {
        Ok(self.raw().delete_collection(request!(self, DeleteCollectionRequest {})).await?.into_inner())
    }

    pub async fn stats(&self) -> Result<api::StatsResponse, Status> {
        Ok(self.raw().stats(api::StatsRequest { resource: self.kind.resource() }).await?.into_inner())
    }
}

fn edited<R>(mut request: R, edit: impl FnOnce(&mut R)) -> R {
    edit(&mut request);
    request
}

pub fn document(value: &Value) -> Document {
    Document::json(value.to_string())
}

pub fn parse(document: Option<Document>) -> Value {
    serde_json::from_str(document.expect("a document").as_json().expect("JSON text")).unwrap()
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().expect("a name")
}

pub fn version_of(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().expect("a resource version")
}

/// A resource version, to compare with another.
pub fn number(version: &str) -> i64 {
    version.parse().expect("a resource version")
}

pub fn number_of(object: &Value) -> i64 {
    number(version_of(object))
}

pub fn names<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<&'a str> {
    objects.into_iter().map(name_of).collect()
}
