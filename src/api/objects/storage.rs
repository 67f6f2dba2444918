//! The Storage service.

use std::sync::Arc;

use jiff::Timestamp;
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Streaming};

use super::documents::{self, Encoding};
use super::encoded::Encoded;
use super::proto::storage_server::Storage;
use super::proto::{self, StatsRequest, StatsResponse};
use super::{delete_options, lists, options, updates, watches};
use crate::budget::{Pool, Share};
use crate::catalog::Scope;
use crate::control::Control;
use crate::object::Status;
use crate::offload;
use crate::registry::{Address, DeleteOptions, Deleted, ListOptions};
use crate::server::access::CallContext;
use crate::server::deadline::Deadline;
use crate::server::frames;
use crate::server::limits::{self, admit};
use crate::server::target::ObjectName;
use crate::store::Footprint;

pub struct StorageService {
    pub control: Arc<Control>,
    pub stopping: CancellationToken,
    pub encoded: Arc<Encoded>,
    pub idle_streams: Arc<Pool>,
}

type Reply<T> = Result<Response<T>, tonic::Status>;

#[async_trait::async_trait]
impl Storage for StorageService {
    type StreamListStream = lists::Pages;
    type WatchStream = frames::Placeholder<proto::WatchResponse>;
    type GuaranteedUpdateStreamStream = updates::Answers;

    async fn create(&self, request: Request<proto::CreateRequest>) -> Reply<proto::CreateResponse> {
        self.control.check_writable()?;
        Ok(Deadline::of(&request).write(create(&self.control, request.into_inner())).await?)
    }

    async fn get(&self, request: Request<proto::GetRequest>) -> Reply<proto::GetResponse> {
        Ok(Deadline::of(&request).read(get(&self.control, request.into_inner())).await?.into())
    }

    async fn list(&self, request: Request<proto::ListRequest>) -> Reply<proto::ListResponse> {
        let (page, share) = Deadline::of(&request).read(lists::list(&self.control, request.into_inner())).await?;
        Ok(limits::holding(page, share))
    }

    async fn stream_list(&self, request: Request<proto::StreamListRequest>) -> Reply<lists::Pages> {
        let deadline = Deadline::of(&request);
        let list = request.into_inner().list.unwrap_or_default();
        Ok(deadline.read(lists::stream_list(&self.control, list, deadline)).await?.into())
    }

    async fn watch(&self, request: Request<proto::WatchRequest>) -> Reply<Self::WatchStream> {
        let deadline = Deadline::of(&request);
        let watch = watches::watch(&self.control, request.into_inner(), deadline, &self.stopping, self.encoded.clone());
        Ok(frames::attach(deadline.read(watch).await?))
    }

    async fn request_bookmark(
        &self,
        request: Request<proto::RequestBookmarkRequest>,
    ) -> Reply<proto::RequestBookmarkResponse> {
        Ok(Deadline::of(&request).read(watches::request_bookmark(&self.control, request.into_inner())).await?.into())
    }

    async fn guaranteed_update(
        &self,
        request: Request<proto::GuaranteedUpdateRequest>,
    ) -> Reply<proto::GuaranteedUpdateResponse> {
        self.control.check_writable()?;
        let (deadline, context) = (Deadline::of(&request), CallContext::of(&request));
        Ok(deadline.write(updates::update(&self.control, request.into_inner(), context, None)).await?.into())
    }

    async fn guaranteed_update_stream(
        &self,
        request: Request<Streaming<proto::GuaranteedUpdateStreamRequest>>,
    ) -> Reply<updates::Answers> {
        self.control.check_writable()?;
        Ok(updates::converse(self.control.clone(), self.idle_streams.clone(), request).into())
    }

    async fn delete(&self, request: Request<proto::DeleteRequest>) -> Reply<proto::DeleteResponse> {
        self.control.check_writable()?;
        let (deadline, context) = (Deadline::of(&request), CallContext::of(&request));
        Ok(deadline.write(delete(&self.control, request.into_inner(), context)).await?.into())
    }

    async fn delete_collection(
        &self,
        request: Request<proto::DeleteCollectionRequest>,
    ) -> Reply<proto::DeleteCollectionResponse> {
        self.control.check_writable()?;
        let (deadline, context) = (Deadline::of(&request), CallContext::of(&request));
        let (response, share) = deadline.write(delete_collection(&self.control, request.into_inner(), context)).await?;
        Ok(limits::holding(response, share))
    }

    async fn stats(&self, request: Request<StatsRequest>) -> Reply<StatsResponse> {
        Ok(Deadline::of(&request).read(stats(&self.control, request.into_inner())).await?.into())
    }
}

async fn create(control: &Control, request: proto::CreateRequest) -> Result<Response<proto::CreateResponse>, Status> {
    let (registry, _in_flight) = admit(control, &request.resource).await?;
    let encoding = Encoding::of(request.format, request.object.as_ref(), &registry.resource)?;
    let (weight, footprint) =
        (documents::before_writing(request.object.as_ref()).await, Footprint::new(control.memory()));
    limits::check_dense(&registry, weight, 0)?;
    footprint.count_sent(weight)?;
    let input = documents::read(request.object, "object")?;
    let endpoint = registry.endpoint(&request.version, Some(&input))?;
    let options = options::write(request.options, footprint)?;
    let written = endpoint.create(&request.namespace, &request.name, input, &options).await?;
    let object = &written.object;
    let mut response = Response::new(proto::CreateResponse {
        object: Some(encoding.render_written(object)),
        warnings: written.warnings,
    });
    // A Passthrough object may say anything of itself, and the request has the last word.
    let part = |given: String, own: &str| if given.is_empty() { own.to_owned() } else { given };
    let name =
        ObjectName { namespace: part(request.namespace, object.namespace()), name: part(request.name, object.name()) };
    response.extensions_mut().insert(name);
    Ok(response)
}

async fn get(control: &Control, request: proto::GetRequest) -> Result<proto::GetResponse, Status> {
    let (registry, _in_flight) = admit(control, &request.resource).await?;
    let endpoint = registry.endpoint(&request.version, None)?;
    let encoding = Encoding::of(request.format, None, endpoint.form().resource())?;
    let view = options::view(request.view)?;
    let address = Address { namespace: &request.namespace, name: &request.name, subresource: &request.subresource };
    let object = endpoint.get(address, &request.resource_version).await?;
    offload::checkpoint(encoding.work(view, object.json().len())).await;
    let columns = endpoint.columns(view, &request.subresource);
    let (text, mut warnings) = (view.show(&object, &columns, Timestamp::now()), endpoint.read_warnings(&columns));
    warnings.extend(encoding.omission(view, &object));
    Ok(proto::GetResponse { object: Some(encoding.render_view(&text, &object)?), warnings })
}

/// The layers skip documents, so they have not seen a dry run that is asked for in one.
fn read_delete_options(
    given: Option<proto::DeleteOptions>,
    context: Option<&CallContext>,
) -> Result<DeleteOptions, Status> {
    let options = delete_options::read(given)?;
    context.filter(|_| options.dry_run).inspect(|context| context.note_dry_run());
    Ok(options)
}

async fn delete(
    control: &Control,
    request: proto::DeleteRequest,
    context: Option<Arc<CallContext>>,
) -> Result<proto::DeleteResponse, Status> {
    let options = read_delete_options(request.options, context.as_deref())?;
    let (registry, _in_flight) = admit(control, &request.resource).await?;
    let endpoint = registry.endpoint(&request.version, None)?;
    let encoding = Encoding::of(request.format, None, endpoint.form().resource())?;
    if request.remove_unreadable {
        let warning = endpoint.remove_unreadable(&request.namespace, &request.name, &options).await?;
        return Ok(proto::DeleteResponse { object: None, deleted: true, warnings: vec![warning] });
    }
    let deleted = endpoint.delete(&request.namespace, &request.name, &options).await?;
    Ok(proto::DeleteResponse {
        object: Some(encoding.render_written(&deleted.object)),
        deleted: deleted.is_gone,
        warnings: endpoint.first_warnings().into_vec(),
    })
}

async fn delete_collection(
    control: &Control,
    request: proto::DeleteCollectionRequest,
    context: Option<Arc<CallContext>>,
) -> Result<(proto::DeleteCollectionResponse, Share), Status> {
    let options = read_delete_options(request.options, context.as_deref())?;
    let (registry, _in_flight) = admit(control, &request.resource).await?;
    let endpoint = registry.endpoint(&request.version, None)?;
    let encoding = Encoding::of(request.format, None, endpoint.form().resource())?;
    if registry.resource.scope != Scope::Cluster && request.namespace.is_empty() != request.all_namespaces {
        return Err(Status::bad_request("give either a `namespace` or `all_namespaces`"));
    }
    limits::check_selectors(control.limits(), &request.label_selector, &request.field_selector)?;
    let selection = ListOptions {
        namespace: &request.namespace,
        labels: &request.label_selector,
        fields: &request.field_selector,
        ..Default::default()
    };
    let (mut response, mut bytes) = (proto::DeleteCollectionResponse::default(), 0);
    let (mut share, mut has_room) = (control.memory().lists.empty_share(), request.return_items);
    let report = |Deleted { object, is_gone }| {
        *(if is_gone { &mut response.deleted } else { &mut response.terminating }) += 1;
        if let Some(context) = &context {
            context.count_deletion(is_gone);
        }
        // Past the limit it goes on deleting, and its counts stay whole.
        if has_room {
            let item = encoding.render_written(&object);
            bytes += item.encoded_len();
            has_room = bytes < control.limits().unpaged_list_bytes
                && share.grow_to(bytes.saturating_sub(lists::STREAM_MESSAGE_BYTES)).is_ok();
            response.items.push(item);
        }
    };
    endpoint.delete_collection(&selection, &options, report).await?;
    Ok((proto::DeleteCollectionResponse { warnings: endpoint.first_warnings().into_vec(), ..response }, share))
}

async fn stats(control: &Control, request: StatsRequest) -> Result<StatsResponse, Status> {
    let (registry, _in_flight) = admit(control, &request.resource).await?;
    let stats = registry.store.stats().await?;
    Ok(StatsResponse {
        object_count: stats.count.try_into().unwrap_or(i64::MAX),
        estimated_average_bytes: stats.average_bytes.try_into().unwrap_or(i64::MAX),
        resource_version: stats.version.to_string(),
        compacted_resource_version: stats.compacted.map(|version| version.to_string()).unwrap_or_default(),
    })
}
