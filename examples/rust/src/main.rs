//! The life of one widget, against `stowage serve -c examples/quickstart`.

pub mod api {
    tonic::include_proto!("stowage.v1");
}

use api::document::Body;
use api::guaranteed_update_stream_request::{Proposal, Step as Ask};
use api::guaranteed_update_stream_response::Step as Answer;
use api::storage_client::StorageClient;
use api::*;
use prost::Message;
use serde_json::{Value, json};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A request about the widgets of one namespace.
macro_rules! widgets {
    ($request:ident { $($field:ident: $value:expr),* }) => {
        $request {
            resource: "widgets.example.com".into(),
            namespace: "rust".into(),
            $($field: $value.into(),)*
            ..Default::default()
        }
    };
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7379".into());
    let mut storage = StorageClient::connect(format!("http://{address}")).await?;

    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "demo"}, "spec": {"replicas": 1}});
    let created = storage.create(widgets!(CreateRequest { object: document(&widget) })).await?.into_inner();
    println!("created {}", describe(created.object)?);
    let got = storage.get(widgets!(GetRequest { name: "demo" })).await?.into_inner();
    println!("got {}", describe(got.object)?);

    let list = storage.list(widgets!(ListRequest {})).await?.into_inner();
    for item in list.items {
        println!("listed {}", describe(Some(item))?);
    }

    println!("updated {}", describe(add_replica(&mut storage, "demo").await?)?);
    let deleted = storage.delete(widgets!(DeleteRequest { name: "demo" })).await?.into_inner();
    println!("deleted {}", describe(deleted.object)?);

    // A watch from the list's version misses nothing that happened since.
    let request = widgets!(WatchRequest { resource_version: list.resource_version });
    let mut watch = storage.watch(request).await?.into_inner();
    'watch: while let Some(response) = watch.message().await? {
        for event in response.events {
            let change = event.r#type();
            println!("event {} {}", change.as_str_name().trim_start_matches("EVENT_TYPE_"), describe(event.object)?);
            if change == EventType::Deleted {
                break 'watch;
            }
        }
    }

    if let Err(error) = storage.get(widgets!(GetRequest { name: "demo" })).await {
        // An error without an ApiStatus is the transport's.
        let status = api_status(&error).ok_or(error)?;
        println!("error {} {}", status.reason, status.http_code);
    }
    Ok(())
}

/// Answers each `current` with a proposal. The server sends another whenever a different writer gets in between.
async fn add_replica(storage: &mut StorageClient<Channel>, name: &str) -> Result<Option<Document>> {
    let (sender, receiver) = tokio::sync::mpsc::channel(1);
    let ask = |step| sender.send(GuaranteedUpdateStreamRequest { step: Some(step) });
    ask(Ask::Start(widgets!(GuaranteedUpdateRequest { name: name }))).await?;
    let mut answers = storage.guaranteed_update_stream(ReceiverStream::new(receiver)).await?.into_inner();
    loop {
        match answers.message().await?.and_then(|answer| answer.step) {
            Some(Answer::Current(current)) => {
                let mut widget = parse(current.object)?;
                widget["spec"]["replicas"] = json!(widget["spec"]["replicas"].as_i64().unwrap_or(0) + 1);
                ask(Ask::Proposal(Proposal { object: Some(document(&widget)), ..Default::default() })).await?;
            }
            Some(Answer::Result(result)) => return Ok(result.object),
            other => return Err(format!("unexpected answer: {other:?}").into()),
        }
    }
}

fn api_status(error: &tonic::Status) -> Option<ApiStatus> {
    let details = tonic_types::pb::Status::decode(error.details()).ok()?.details;
    let detail = details.iter().find(|detail| detail.type_url.ends_with("/stowage.v1.ApiStatus"))?;
    ApiStatus::decode(&detail.value[..]).ok()
}

fn document(object: &Value) -> Document {
    Document { body: Some(Body::Json(object.to_string())) }
}

fn parse(document: Option<Document>) -> Result<Value> {
    match document.and_then(|document| document.body) {
        Some(Body::Json(text)) => Ok(serde_json::from_str(&text)?),
        _ => Err("expected a JSON document".into()),
    }
}

fn describe(document: Option<Document>) -> Result<String> {
    let widget = parse(document)?;
    Ok(format!("{} replicas={}", widget["metadata"]["name"].as_str().unwrap_or_default(), widget["spec"]["replicas"]))
}
