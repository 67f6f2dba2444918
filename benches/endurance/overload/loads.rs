//! The loads. Each caller repeats its call until the time is up, and waits after a refusal as it is advised to.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use api::guaranteed_update_request::Change::{Apply, MergePatch};
use api::storage_client::StorageClient;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use tokio::time::{sleep, sleep_until, timeout_at};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

use super::tally::Tally;
use crate::support::*;

const MB: usize = 1_000_000;
const RESUMED_CHANGES: usize = 200;
const LARGE_CHANGES: usize = 150;
const PODS: &str = "/registry/pods/";
/// So that the first calls do not all wait for the client itself.
const RAMP: Duration = Duration::from_secs(2);

/// The versions from before the changes that watchers have missed.
#[derive(Clone)]
pub struct History {
    gadgets: String,
    zones: String,
}

#[derive(Clone)]
pub struct Scene {
    own_url: String,
    etcd_url: String,
    history: History,
    end: tokio::time::Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Caller {
    /// It waits for each answer, so that none is in doubt by its own doing.
    Writer,
    /// A writer that stops at its first success.
    Creator,
    Reader,
    /// A reader that the server may end without a word.
    Holder,
}

pub fn large(name: &str) -> Value {
    WIDGETS.object(name, json!({"padding": "x".repeat(MB)}))
}

fn text(object: &Value) -> Option<api::Document> {
    Some(document(object))
}

pub async fn prepare(server: &Server) -> History {
    let (gadgets, zones) = (server.objects(GADGETS), server.objects(ZONES));
    let (gadget, zone) = (gadgets.add("first", json!({})).await, zones.add("z", json!({})).await);
    for index in 0..RESUMED_CHANGES {
        gadgets.add(&format!("g{index}"), json!({"padding": "x".repeat(4 * MB / RESUMED_CHANGES)})).await;
    }
    zones.patch("z", json!({"spec": {"padding": "x".repeat(MB)}})).await.unwrap();
    for index in 1..LARGE_CHANGES {
        let change = MergePatch(document(&json!({"spec": {"n": index}})));
        let (resource, name) = (ZONES.resource(), "z".into());
        let patch = api::GuaranteedUpdateRequest { resource, name, change: Some(change), ..Default::default() };
        zones.raw().guaranteed_update(patch).await.unwrap();
    }
    let mut kv = etcd_client::Client::connect([server.etcd_url()], None).await.unwrap();
    for index in 0..10 {
        kv.put(format!("{PODS}default/p{index}"), vec![b'x'; MB], None).await.unwrap();
    }
    History { gadgets: version_of(&gadget).to_owned(), zones: version_of(&zone).to_owned() }
}

impl Scene {
    pub fn new(server: &Server, history: History, length: Duration) -> Self {
        Self {
            own_url: format!("http://{}", server.address()),
            etcd_url: server.etcd_url(),
            history,
            end: tokio::time::Instant::now() + length,
        }
    }

    fn own(&self) -> Channel {
        Endpoint::from_shared(self.own_url.clone()).unwrap().connect_lazy()
    }

    fn etcd(&self) -> Channel {
        Endpoint::from_shared(self.etcd_url.clone()).unwrap().connect_lazy()
    }

    /// `call` is given the number of its caller, and one of the channels.
    fn load<'a>(
        &'a self,
        (count, caller): (usize, Caller),
        channels: Vec<Channel>,
        call: impl AsyncFn(usize, Channel) -> Result<(), Status> + 'a,
    ) -> LocalBoxFuture<'a, Tally> {
        let load = async move {
            let tally = RefCell::new(Tally::default());
            let repeat = async |index: usize| {
                let channel = &channels[index % channels.len()];
                sleep(RAMP * index as u32 / count as u32).await;
                while tokio::time::Instant::now() < self.end {
                    let (start, call) = (Instant::now(), call(index, channel.clone()));
                    let outcome = match caller {
                        Caller::Writer | Caller::Creator => call.await,
                        Caller::Reader | Caller::Holder => match timeout_at(self.end, call).await {
                            Ok(outcome) => outcome,
                            Err(_) if caller == Caller::Holder => Ok(()),
                            Err(_) => return,
                        },
                    };
                    let delay = tally.borrow_mut().note(outcome, start.elapsed(), caller == Caller::Holder);
                    match delay {
                        None if caller == Caller::Creator => return,
                        None => sleep(Duration::from_millis(100)).await,
                        Some(delay) => sleep(delay.mul_f64(rand::random_range(1.0..3.0))).await,
                    }
                }
            };
            join_all((0..count).map(|index| Box::pin(repeat(index)))).await;
            tally.into_inner()
        };
        load.boxed_local()
    }
}

/// Any call, whose responses are not decoded.
async fn call<M: prost::Message + 'static>(channel: Channel, path: &str, message: M) -> Result<Streaming<()>, Status> {
    let mut client = tonic::client::Grpc::new(channel).max_decoding_message_size(usize::MAX);
    client.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let response = client.server_streaming(Request::new(message), path.parse().unwrap(), ProstCodec::default());
    Ok(response.await?.into_inner())
}

async fn read_all<M: prost::Message + 'static>(channel: Channel, path: &str, message: M) -> Result<(), Status> {
    let mut responses = call(channel, path, message).await?;
    while responses.message().await?.is_some() {}
    Ok(())
}

async fn read_events(channel: Channel, request: api::WatchRequest, count: usize) -> Result<(), Status> {
    let (mut responses, mut seen) = (StorageClient::new(channel).watch(request).await?.into_inner(), 0);
    while seen < count {
        seen += responses.message().await?.expect("a watch ends with an error").events.len();
    }
    Ok(())
}

fn watch(kind: Kind, version: &str) -> api::WatchRequest {
    api::WatchRequest { resource: kind.resource(), resource_version: version.to_owned(), ..Default::default() }
}

fn list(kind: Kind, limit: i64) -> api::ListRequest {
    api::ListRequest { resource: kind.resource(), limit, ..Default::default() }
}

fn get_zone() -> api::GetRequest {
    api::GetRequest { resource: ZONES.resource(), name: "z".into(), ..Default::default() }
}

fn range() -> etcd_messages::RangeRequest {
    etcd_messages::RangeRequest { key: PODS.into(), range_end: "/registry/pods0".into() }
}

/// In a namespace of its own, so that one object can be sent again and again.
async fn create(channel: Channel, kind: Kind, object: &Option<api::Document>) -> Result<(), Status> {
    let (resource, namespace) = (kind.resource(), format!("n{}", rand::random::<u64>()));
    let request = api::CreateRequest { resource, namespace, object: object.clone(), ..Default::default() };
    read_all(channel, "/stowage.v1.Storage/Create", request).await
}

async fn update(channel: Channel, name: &str, change: api::guaranteed_update_request::Change) -> Result<(), Status> {
    let request = api::GuaranteedUpdateRequest {
        resource: WIDGETS.resource(),
        namespace: "default".into(),
        name: name.into(),
        change: Some(change),
        options: Some(api::WriteOptions { field_manager: "overload".into(), ..Default::default() }),
        ..Default::default()
    };
    read_all(channel, "/stowage.v1.Storage/GuaranteedUpdate", request).await
}

pub type Loads<'a> = Vec<(&'static str, LocalBoxFuture<'a, Tally>)>;

/// Single callers, whose times are the server's since they do not queue behind others in the client.
pub fn lone(scene: &Scene) -> Loads<'_> {
    let creating = |object: Value| {
        let object = text(&object);
        scene.load((1, Caller::Writer), vec![scene.own()], async move |_, channel| {
            create(channel, WIDGETS, &object).await
        })
    };
    vec![
        ("A lone caller's small creates", creating(WIDGETS.object("small", json!({})))),
        ("A lone caller's creates of 1 MB", creating(large("large"))),
    ]
}

pub fn crowds(scene: &Scene) -> Loads<'_> {
    use Caller::{Creator, Holder, Reader, Writer};
    let own = |count| Vec::from_iter((0..count).map(|_| scene.own()));
    let etcd = |count| Vec::from_iter((0..count).map(|_| scene.etcd()));
    let item = |index: usize| json!({"name": format!("item-{index:06}"), "value": index, "is": true});
    let applied =
        [0, 1].map(|n| document(&WIDGETS.object("one", json!({"n": n, "items": Vec::from_iter((0..5900).map(item))}))));
    let (large, dense) = (text(&large("large")), text(&WIDGETS.object("dense", vec![json!({"n": 1}); MB / 2].into())));
    let mut labelled = LEGACY_WIDGETS.object("labelled", json!({}));
    labelled["metadata"]["labels"] = (0..400).map(|index| (format!("label-{index}"), "v".repeat(40))).collect();
    let labelled = text(&labelled);
    let selector = format!("a in ({})", Vec::from_iter((0..40_000).map(|it| it.to_string())).join(","));
    let put = etcd_messages::PutRequest { key: "/registry/secrets/a/b".into(), value: vec![0; MB].into() };

    let apply = async move |index: usize, channel| update(channel, "one", Apply(applied[index % 2].clone())).await;
    let send_dense = async move |index: usize, channel| match index % 2 {
        0 => create(channel, WIDGETS, &dense).await,
        _ => update(channel, "one", MergePatch(dense.clone().unwrap())).await,
    };
    let resume = async |_, channel| read_events(channel, watch(GADGETS, &scene.history.gadgets), RESUMED_CHANGES).await;
    let catch_up = async |_, channel| read_events(channel, watch(ZONES, &scene.history.zones), LARGE_CHANGES).await;
    let stall = async |index: usize, channel| {
        let _unread = match index % 4 {
            0 => call(channel, "/stowage.v1.Storage/Watch", watch(WIDGETS, "")).await,
            1 => {
                call(channel, "/stowage.v1.Storage/StreamList", api::StreamListRequest { list: Some(list(WIDGETS, 0)) })
                    .await
            }
            2 => call(channel, "/stowage.v1.Storage/List", list(GADGETS, 0)).await,
            _ => call(channel, "/stowage.v1.Storage/Get", get_zone()).await,
        }?;
        sleep_until(scene.end).await;
        Ok(())
    };
    let stall_etcd = async |index: usize, channel| {
        let _unread =
            call(channel, ["/etcdserverpb.KV/Range", "/etcdserverpb.KV/RangeStream"][index % 2], range()).await?;
        sleep_until(scene.end).await;
        Ok(())
    };
    let select = async move |_, channel| {
        read_events(channel, api::WatchRequest { label_selector: selector.clone(), ..watch(GADGETS, "") }, 1).await
    };
    let connect = async |_, _| {
        let idle = api::WatchRequest { send_initial_events: Some(false), ..watch(GADGETS, "") };
        read_events(scene.own(), idle, 1).await
    };
    let read_list = async |index: usize, channel| match index % 3 {
        0 => read_all(channel, "/stowage.v1.Storage/List", list(GADGETS, 0)).await,
        1 => read_all(channel, "/stowage.v1.Storage/List", list(WIDGETS, 500)).await,
        _ => read_all(channel, "/stowage.v1.Storage/List", list(LEGACY_WIDGETS, 0)).await,
    };
    let read_range = async |_, channel| read_all(channel, "/etcdserverpb.KV/Range", range()).await;
    let write_value = async move |_, channel| read_all(channel, "/etcdserverpb.KV/Put", put.clone()).await;
    let creating = |kind, object: Option<api::Document>| {
        async move |_: usize, channel: Channel| create(channel, kind, &object).await
    };
    vec![
        ("1,000 applies of 258 KB to one object", scene.load((1000, Creator), own(4), apply)),
        ("1,500 creates of 1 MB", scene.load((1500, Creator), own(4), creating(WIDGETS, large))),
        ("8 writers of a dense 4 MB", scene.load((8, Writer), own(1), send_dense)),
        ("16 writers of 400 labels", scene.load((16, Writer), own(1), creating(LEGACY_WIDGETS, labelled))),
        ("300 watchers that resume 4 MB behind", scene.load((300, Reader), own(4), resume)),
        ("A watch 150 changes of 1 MB behind", scene.load((1, Reader), own(1), catch_up)),
        ("200 stalled readers", scene.load((200, Holder), own(20), stall)),
        ("40 stalled readers of etcd's API", scene.load((40, Holder), etcd(4), stall_etcd)),
        ("100 watches with selectors of 230 KB", scene.load((100, Holder), own(2), select)),
        ("2,000 connections with a watch each", scene.load((2000, Holder), own(1), connect)),
        ("30 callers that list", scene.load((30, Reader), own(2), read_list)),
        ("20 ranges of 10 MB through etcd's API", scene.load((20, Reader), etcd(2), read_range)),
        ("100 puts of 1 MB through etcd's API", scene.load((100, Creator), etcd(2), write_value)),
    ]
}
