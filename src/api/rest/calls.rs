//! From a request's method, path, parameters and headers to the call that it stands for.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE, HeaderName, USER_AGENT};
use http::request::Parts;
use http::{Method, StatusCode};
use prost::Message;

use super::answers::{Answer, Shape};
use super::media::{Media, Shown, negotiate};
use super::query::{Query, choose, invalid};
use super::url::Url;
use crate::api::guaranteed_update_request::Change;
use crate::api::{self, Document, Format, Propagation, ResourceVersionMatch, View};
use crate::catalog::{Resource, Scope};
use crate::object::status::excerpt;
use crate::object::{Cause, Reason, Status};
use crate::server::frames::frame;

const MAX_MANAGER_BYTES: usize = 128;

pub struct Call {
    pub method: &'static str,
    /// Makes the framed message from the request's body.
    pub message: Box<dyn FnOnce(Bytes) -> Result<Bytes, Status> + Send>,
    pub answer: Answer,
}

fn call<M: Message>(
    method: &'static str,
    answer: Answer,
    message: impl FnOnce(Bytes) -> Result<M, Status> + Send + 'static,
) -> Call {
    Call { method, message: Box::new(|body| frame(&message(body)?)), answer }
}

pub fn discovery(request: &Parts, query: &Query) -> Result<Call, Status> {
    if request.method != Method::GET {
        return Err(not_allowed(request));
    }
    let (path, accept) = (request.uri.path().to_owned(), accepted(request));
    let message = api::GetDiscoveryRequest { path, accept, hash: query.text("hash") };
    let answer = Answer { shape: Shape::Discovery, media: Media::Json, shown: Shown::Whole };
    Ok(call("/stowage.v1.Catalog/GetDiscovery", answer, |_| Ok(message)))
}

fn header(request: &Parts, name: HeaderName) -> &str {
    request.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn accepted(request: &Parts) -> String {
    Vec::from_iter(request.headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok())).join(",")
}

fn not_allowed(request: &Parts) -> Status {
    let (method, path) = (excerpt(request.method.as_str(), 20), excerpt(request.uri.path(), 300));
    Status::new(Reason::MethodNotAllowed, format_args!("{method} is not served at {path}"))
}

/// A request for the objects of a resource.
pub struct OfObjects<'a> {
    pub request: &'a Parts,
    pub query: &'a Query,
    pub url: Url,
    /// `None` if the catalog lacks it, which the call will say.
    pub resource: Option<&'a Resource>,
}

impl OfObjects<'_> {
    /// `may_list` is asked whether the caller may see what a DeleteCollection has deleted.
    pub fn call(self, may_list: impl FnOnce(&Url) -> bool) -> Result<Call, Status> {
        let Url { name, subresource, is_watch, .. } = &self.url;
        let (is_collection, is_whole) = (name.is_empty(), subresource.is_empty());
        let lacks_namespace =
            self.url.namespace.is_empty() && self.resource.is_some_and(|it| it.scope == Scope::Namespaced);
        match self.request.method {
            Method::POST | Method::DELETE if is_collection && lacks_namespace => Err(not_allowed(self.request)),
            Method::GET if *is_watch && is_whole => self.watch(),
            _ if *is_watch => Err(not_allowed(self.request)),
            Method::GET if !is_collection => self.get(),
            Method::GET if self.query.flag("watch") == Some(true) => self.watch(),
            Method::GET => self.list(),
            Method::POST if is_collection => self.create(),
            Method::PUT | Method::PATCH if !is_collection => self.update(),
            // A script whose variable for the name is empty must not delete them all.
            Method::DELETE if is_collection && self.request.uri.path().ends_with('/') => Err(Status::bad_request(
                "the path ends in a slash: give a name after it, or leave it out to delete the whole collection",
            )),
            Method::DELETE if is_collection => {
                let return_items = may_list(&self.url);
                self.delete_collection(return_items)
            }
            Method::DELETE if is_whole => self.delete(),
            _ => Err(not_allowed(self.request)),
        }
    }

    fn answer(&self, shape: Shape) -> Result<Answer, Status> {
        let (media, shown) = negotiate(&accepted(self.request), |media, shown| match (media, shown) {
            (Media::Protobuf, _) => shown == Shown::Whole && self.resource.is_none_or(Resource::has_protobuf),
            (Media::Yaml, _) if matches!(shape, Shape::Watch { .. }) => false,
            (_, Shown::Table) => self.request.method == Method::GET,
            (_, Shown::Metadata) => !matches!(shape, Shape::DeletedCollection { .. }),
            (_, Shown::Whole) => true,
        })?;
        Ok(Answer { shape, media, shown })
    }

    fn view(&self, answer: &Answer) -> Result<i32, Status> {
        let tables = [
            ("", View::Table),
            ("Metadata", View::Table),
            ("None", View::TableCellsOnly),
            ("Object", View::TableWithObjects),
        ];
        Ok(match answer.shown {
            Shown::Whole => View::Unspecified,
            Shown::Metadata => View::Metadata,
            Shown::Table => choose("TableOptions", "includeObject", &self.query.text("includeObject"), &tables)?,
        }
        .into())
    }

    /// Without its parameters.
    fn content_type(&self) -> Result<&str, Status> {
        if !matches!(header(self.request, CONTENT_ENCODING), "" | "identity") {
            return Err(Status::new(Reason::UnsupportedMediaType, "a body cannot be compressed"));
        }
        Ok(header(self.request, CONTENT_TYPE).split(';').next().unwrap_or_default().trim())
    }

    fn sent_media(&self) -> Result<Media, Status> {
        match self.content_type()? {
            "" => Ok(Media::Json),
            name => Media::named(name).ok_or_else(|| {
                unsupported(name, "application/json, application/yaml or application/vnd.kubernetes.protobuf")
            }),
        }
    }

    fn write_options(&self, kind: &str, is_apply: bool) -> Result<api::WriteOptions, Status> {
        let mut field_manager = self.query.text("fieldManager");
        if field_manager.is_empty() && !is_apply {
            let program = header(self.request, USER_AGENT).split('/').next().unwrap_or_default();
            field_manager.extend(program.chars().filter(|it| !it.is_control()).take(MAX_MANAGER_BYTES));
        }
        let field_validation = self.query.field_validation(kind)?.into();
        Ok(api::WriteOptions { dry_run: self.query.dry_run(kind)?, field_manager, field_validation, ttl: None })
    }

    fn get(self) -> Result<Call, Status> {
        let answer = self.answer(Shape::Object(StatusCode::OK))?;
        let message = api::GetRequest {
            resource_version: self.query.text("resourceVersion"),
            view: self.view(&answer)?,
            format: answer.media.format().into(),
            resource: self.url.resource.to_string(),
            version: self.url.version,
            namespace: self.url.namespace,
            name: self.url.name,
            subresource: self.url.subresource,
        };
        Ok(call("/stowage.v1.Storage/Get", answer, |_| Ok(message)))
    }

    fn list(self) -> Result<Call, Status> {
        let (answer, query) = (self.answer(Shape::List)?, self.query);
        if query.flag("sendInitialEvents").is_some() {
            return Err(invalid("ListOptions", Cause::forbidden("sendInitialEvents", "it is only for a watch")));
        }
        let message = api::ListRequest {
            label_selector: query.text("labelSelector"),
            field_selector: query.text("fieldSelector"),
            limit: query.number("limit")?.max(0),
            continue_token: query.text("continue"),
            resource_version: query.text("resourceVersion"),
            resource_version_match: query.version_match("ListOptions")?.into(),
            view: self.view(&answer)?,
            format: answer.media.format().into(),
            resource: self.url.resource.to_string(),
            version: self.url.version,
            namespace: self.url.namespace,
            ..Default::default()
        };
        // The others begin with what only their end can tell: a length, a continue token, or that there are items.
        if message.limit == 0 && answer.media == Media::Json && answer.shown != Shown::Table {
            let answer = Answer { shape: Shape::StreamedList, ..answer };
            let message = api::StreamListRequest { list: Some(message) };
            return Ok(call("/stowage.v1.Storage/StreamList", answer, |_| Ok(message)));
        }
        Ok(call("/stowage.v1.Storage/List", answer, |_| Ok(message)))
    }

    fn watch(self) -> Result<Call, Status> {
        let (answer, query) = (self.answer(Shape::Watch { timeout: self.query.timeout()? })?, self.query);
        let send_initial_events = query.flag("sendInitialEvents");
        let due = send_initial_events.map_or(ResourceVersionMatch::Unspecified, |_| ResourceVersionMatch::NotOlderThan);
        if query.version_match("ListOptions")? != due {
            let why = "a watch takes NotOlderThan together with sendInitialEvents, or neither";
            return Err(invalid("ListOptions", Cause::forbidden("resourceVersionMatch", why)));
        }
        query.refuse("ListOptions", &["continue"], "a watch has no pages")?;
        let message = api::WatchRequest {
            label_selector: query.text("labelSelector"),
            field_selector: query.text("fieldSelector"),
            resource_version: query.text("resourceVersion"),
            send_initial_events,
            allow_bookmarks: query.flag("allowWatchBookmarks") == Some(true),
            view: self.view(&answer)?,
            format: answer.media.format().into(),
            resource: self.url.resource.to_string(),
            version: self.url.version,
            namespace: self.url.namespace,
            name: self.url.name,
            ..Default::default()
        };
        Ok(call("/stowage.v1.Storage/Watch", answer, |_| Ok(message)))
    }

    fn create(self) -> Result<Call, Status> {
        let (answer, sent) = (self.answer(Shape::Object(StatusCode::CREATED))?, self.sent_media()?);
        let message = api::CreateRequest {
            options: Some(self.write_options("CreateOptions", false)?),
            format: answer.format_of_write().into(),
            resource: self.url.resource.to_string(),
            version: self.url.version,
            namespace: self.url.namespace,
            ..Default::default()
        };
        let message = move |body| Ok(api::CreateRequest { object: Some(sent.document(body)?), ..message });
        Ok(call("/stowage.v1.Storage/Create", answer, message))
    }

    fn update(self) -> Result<Call, Status> {
        let (kind, name) = match self.request.method {
            Method::PUT => ("UpdateOptions", ""),
            _ => ("PatchOptions", self.content_type()?),
        };
        let (change, sent): (fn(Document) -> Change, _) = match name {
            _ if self.request.method == Method::PUT => (Change::Replace, self.sent_media()?),
            "application/merge-patch+json" => (Change::MergePatch, Media::Json),
            "application/json-patch+json" => (Change::JsonPatch, Media::Json),
            "application/strategic-merge-patch+json" => (Change::StrategicMergePatch, Media::Json),
            "application/apply-patch+yaml" => (Change::Apply, Media::Yaml),
            _ => {
                let patches = "application/merge-patch+json, application/json-patch+json, \
                               application/strategic-merge-patch+json or application/apply-patch+yaml";
                return Err(unsupported(name, patches));
            }
        };
        let (answer, is_apply) = (self.answer(Shape::Updated)?, name.contains("apply"));
        let message = api::GuaranteedUpdateRequest {
            options: Some(self.write_options(kind, is_apply)?),
            force: self.request.method == Method::PATCH && self.query.flag("force") == Some(true),
            format: answer.format_of_write().into(),
            resource: self.url.resource.to_string(),
            version: self.url.version,
            namespace: self.url.namespace,
            name: self.url.name,
            subresource: self.url.subresource,
            ..Default::default()
        };
        let message = move |body: Bytes| {
            // Clients apply JSON, which is quicker to read as such.
            let is_json = is_apply && serde_json::from_slice::<serde::de::IgnoredAny>(&body).is_ok();
            let document = if is_json { Media::Json } else { sent }.document(body)?;
            Ok(api::GuaranteedUpdateRequest { change: Some(change(document)), ..message })
        };
        Ok(call("/stowage.v1.Storage/GuaranteedUpdate", answer, message))
    }

    /// Completed by the body, if there is one.
    fn delete_options(&self) -> Result<impl FnOnce(Bytes) -> Result<api::DeleteOptions, Status> + use<>, Status> {
        use Propagation::{Background, Foreground, Orphan, Unspecified};
        let (query, sent) = (self.query, self.sent_media());
        let implied = query.flag("orphanDependents").map_or(Unspecified, |it| if it { Orphan } else { Background });
        let policies = [("", implied), ("Foreground", Foreground), ("Background", Background), ("Orphan", Orphan)];
        let options = api::DeleteOptions {
            propagation: choose("DeleteOptions", "propagationPolicy", &query.text("propagationPolicy"), &policies)?
                .into(),
            dry_run: query.dry_run("DeleteOptions")?,
            ..Default::default()
        };
        Ok(move |body: Bytes| {
            let document = (!body.is_empty()).then(|| sent?.document(body)).transpose()?;
            Ok(api::DeleteOptions { document, ..options })
        })
    }

    fn delete(self) -> Result<Call, Status> {
        let (answer, options) = (self.answer(Shape::Deleted(self.url.resource.clone()))?, self.delete_options()?);
        let uid_and_version = [self.query.text("uid"), self.query.text("resourceVersion")];
        let message = api::DeleteRequest {
            format: Format::Json.into(),
            resource: self.url.resource.to_string(),
            version: self.url.version,
            namespace: self.url.namespace,
            name: self.url.name,
            ..Default::default()
        };
        let message = move |body| {
            let [uid, resource_version] = uid_and_version;
            let preconditions = Some(api::Preconditions { uid, resource_version });
            Ok(api::DeleteRequest { options: Some(api::DeleteOptions { preconditions, ..options(body)? }), ..message })
        };
        Ok(call("/stowage.v1.Storage/Delete", answer, message))
    }

    fn delete_collection(self, return_items: bool) -> Result<Call, Status> {
        let api_version = crate::object::name::api_version(&self.url.resource.group, &self.url.version);
        let kind = self.resource.map_or("List", |resource| &resource.list_kind).to_owned();
        let (answer, options) = (self.answer(Shape::DeletedCollection { api_version, kind })?, self.delete_options()?);
        let why = "a collection is deleted as it is now, and whole; narrow it by selectors";
        self.query.refuse("ListOptions", &["limit", "continue", "resourceVersionMatch"], why)?;
        let message = api::DeleteCollectionRequest {
            label_selector: self.query.text("labelSelector"),
            field_selector: self.query.text("fieldSelector"),
            return_items,
            format: answer.media.format().into(),
            resource: self.url.resource.to_string(),
            version: self.url.version,
            namespace: self.url.namespace,
            ..Default::default()
        };
        let message = move |body| Ok(api::DeleteCollectionRequest { options: Some(options(body)?), ..message });
        Ok(call("/stowage.v1.Storage/DeleteCollection", answer, message))
    }
}

fn unsupported(given: &str, choices: &str) -> Status {
    let message = format!("the Content-Type is {:?}, but must be {choices}", excerpt(given, 100));
    Status::new(Reason::UnsupportedMediaType, message)
}
