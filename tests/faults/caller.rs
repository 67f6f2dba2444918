//! The calls that clients and watchers make: to a replica's own API, or to a kube-apiserver whose etcd the replicas are.

use std::time::Duration;

use api::EventType;
use api::guaranteed_update_request::Change;
use tokio::time::sleep;
use tonic::{Status, Streaming};

use crate::history::{Failure, State, Verb, Version, WriteId, annotations, noted, version};
use crate::kube::{Collection, EVENTS, JSON, Lines};
use crate::support::*;

/// The objects of one kind in one namespace.
pub struct Caller {
    pub kind: Kind,
    pub namespace: String,
    pub way: Way,
}

pub enum Way {
    Own(Box<Objects>),
    Kube(Collection),
}

/// An event. `previous` is `None` where the API does not send it.
pub struct Seen {
    pub kind: EventType,
    pub version: Version,
    pub object: Value,
    pub previous: Option<Value>,
}

pub enum Stream {
    Own(Box<Streaming<api::WatchResponse>>),
    Kube(Lines),
}

impl Caller {
    pub fn object(&self, name: &str, id: WriteId) -> Value {
        let metadata = json!({"name": name, "annotations": annotations(id, None)});
        let mut object = json!({"apiVersion": self.kind.api_version(), "kind": self.kind.kind, "metadata": metadata});
        if self.kind.kind == EVENTS.kind {
            object["involvedObject"] = json!({"namespace": self.namespace});
        }
        object
    }

    pub fn verbs(&self) -> &'static [Verb] {
        match self.way {
            Way::Own(_) => &Verb::ALL,
            Way::Kube(_) => &Verb::OF_KUBE_APISERVER,
        }
    }

    pub async fn get(&self, name: &str) -> Result<Value, Failure> {
        match &self.way {
            Way::Own(objects) => Ok(objects.get(name).await?),
            Way::Kube(objects) => objects.call("GET", &format!("/{name}"), None).await,
        }
    }

    /// Consistent. A `limit` of 0 is none.
    pub async fn page(&self, limit: i64, token: &str) -> Result<Page, Failure> {
        match &self.way {
            Way::Own(objects) => {
                Ok(objects.list_with(|it| (it.limit, it.continue_token) = (limit, token.into())).await?)
            }
            Way::Kube(objects) => objects.page(limit, token).await,
        }
    }

    /// Adds the other pages of a list to its first.
    pub async fn rest_of(&self, mut list: Page, limit: i64) -> Result<Page, Failure> {
        while !list.continue_token.is_empty() {
            let page = self.page(limit, &list.continue_token).await?;
            list.items.extend(page.items);
            list.continue_token = page.continue_token;
        }
        Ok(list)
    }

    /// Gives the object as it was stored, or as it was deleted. kube-apiserver does not answer a deletion with it.
    pub async fn write(
        &self,
        verb: Verb,
        name: &str,
        id: WriteId,
        condition: Option<State>,
    ) -> Result<Option<Value>, Failure> {
        let mut object = self.object(name, id);
        let condition = condition.map(|state| state.version.to_string());
        let body = match verb {
            Verb::MergePatch => json!({"metadata": {"annotations": {"write": id.to_string(), "replaced": null}}}),
            Verb::JsonPatch => json!([
                {"op": "copy", "from": "/metadata/annotations/write", "path": "/metadata/annotations/replaced"},
                {"op": "replace", "path": "/metadata/annotations/write", "value": id.to_string()},
            ]),
            _ => {
                if let Some(version) = &condition {
                    object["metadata"]["resourceVersion"] = version.as_str().into();
                }
                object
            }
        };
        match &self.way {
            Way::Own(objects) => Ok(Some(write_own(objects, verb, name, &body, condition).await?)),
            Way::Kube(objects) => write_kube(objects, verb, name, &body, condition).await,
        }
    }

    pub async fn watch(&self, after: Version) -> Result<Stream, Failure> {
        let objects = match &self.way {
            Way::Own(objects) => objects,
            Way::Kube(objects) => return objects.watch(after).await.map(Stream::Kube),
        };
        let request = api::WatchRequest {
            resource: WIDGETS.resource(),
            namespace: self.namespace.clone(),
            resource_version: after.to_string(),
            send_previous: true,
            // A bookmark that ran ahead of an event would show as a gap after the next resumption.
            allow_bookmarks: true,
            bookmark_interval: Duration::from_millis(250).try_into().ok(),
            ..Default::default()
        };
        Ok(Stream::Own(Box::new(objects.raw().watch(request).await?.into_inner())))
    }
}

impl Stream {
    /// Some events, and the version from which the watch can be resumed after them, if one is given.
    pub async fn next(&mut self) -> Result<Option<(Vec<Seen>, Option<Version>)>, Failure> {
        match self {
            Self::Own(stream) => Ok(stream.message().await?.map(|response| {
                let seen = |event: api::Event| Seen {
                    kind: event.r#type(),
                    version: event.resource_version.parse().expect("a version that is an integer"),
                    object: parse(event.object),
                    previous: event.previous.map(|previous| parse(Some(previous))),
                };
                let events = response.events.into_iter().filter(|event| event.r#type() != EventType::Bookmark);
                (events.map(seen).collect(), response.resume_resource_version.parse().ok())
            })),
            Self::Kube(lines) => Ok(lines.next().await?.map(|mut line| {
                let (object, kind) = (line["object"].take(), line["type"].as_str());
                let kind = match kind.expect("the type of an event") {
                    "ADDED" => Some(EventType::Added),
                    "MODIFIED" => Some(EventType::Modified),
                    "DELETED" => Some(EventType::Deleted),
                    _ => None,
                };
                let version = version(&object);
                (Vec::from_iter(kind.map(|kind| Seen { kind, version, object, previous: None })), Some(version))
            })),
        }
    }
}

async fn write_own(
    objects: &Objects,
    verb: Verb,
    name: &str,
    body: &Value,
    condition: Option<String>,
) -> Result<Value, Status> {
    match verb {
        Verb::Create => objects.create(body).await,
        Verb::ConditionalUpdate => objects.replace(body).await,
        Verb::UnconditionalUpdate => {
            objects.update_with(name, Change::Replace(document(body)), |request| request.unconditional = true).await
        }
        Verb::MergePatch => objects.patch(name, body.clone()).await,
        Verb::JsonPatch => objects.update_with(name, Change::JsonPatch(document(body)), |_| ()).await,
        Verb::UpdateStream => {
            let id = noted(body, "write").expect("the ID of a write");
            let propose = async |mut current: Value| {
                // Time for another writer to get in between.
                sleep(Duration::from_millis(10)).await;
                current["metadata"]["annotations"] = annotations(id, noted(&current, "write"));
                current
            };
            Ok(parse(objects.update_stream(name, |_| (), propose).await?.object))
        }
        Verb::Delete | Verb::ConditionalDelete => {
            let preconditions = condition.map(|it| api::Preconditions { resource_version: it, ..Default::default() });
            Ok(parse(
                objects.delete_with(name, api::DeleteOptions { preconditions, ..Default::default() }).await?.object,
            ))
        }
    }
}

async fn write_kube(
    objects: &Collection,
    verb: Verb,
    name: &str,
    body: &Value,
    condition: Option<String>,
) -> Result<Option<Value>, Failure> {
    let path = format!("/{name}");
    let (method, media_type) = match verb {
        Verb::Create => return objects.create(body).await.map(Some),
        Verb::ConditionalUpdate => ("PUT", JSON),
        Verb::MergePatch => ("PATCH", "application/merge-patch+json"),
        Verb::JsonPatch => ("PATCH", "application/json-patch+json"),
        Verb::Delete | Verb::ConditionalDelete => {
            let options = json!({"preconditions": {"resourceVersion": condition}});
            return objects.call("DELETE", &path, Some((JSON, &options))).await.map(|_| None);
        }
        Verb::UnconditionalUpdate | Verb::UpdateStream => panic!("kube-apiserver has no {verb:?}"),
    };
    objects.call(method, &path, Some((media_type, body))).await.map(Some)
}
