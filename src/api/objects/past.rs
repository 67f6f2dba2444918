//! Admin's calls on the past of objects: History and Undelete.

use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};

use super::documents::Encoding;
use super::proto::history_response::Change;
use super::proto::undelete_response::{Outcome, Owner};
use super::proto::{HistoryRequest, HistoryResponse, UndeleteRequest, UndeleteResponse};
use super::streamed::Responder;
use crate::control::Control;
use crate::object::json::scan;
use crate::object::{Object, ResourceVersion, Status};
use crate::registry::{Candidate, Undeleted};
use crate::server::limits::{admit, check_selectors};
use crate::store::{Happened, PastVersion, Segment};

const OBJECTS_AT_ONCE: usize = 16;
const MAX_SAVED_VALUES: usize = 1000;

pub async fn history(
    control: Arc<Control>,
    request: HistoryRequest,
    out: Responder<HistoryResponse>,
) -> Result<(), Status> {
    let (registry, _in_flight) = admit(&control, &request.resource).await?;
    let endpoint = registry.endpoint(&request.version, None)?;
    let encoding = Encoding::of(request.format, None, endpoint.form().resource())?;
    let mut history = endpoint.history(&request.namespace, &request.name).await?;
    let (oldest_version, mut is_empty) = (history.oldest().to_string(), true);
    while let Some(versions) = history.next().await? {
        for PastVersion { version, happened, manager, object } in versions {
            let change = match happened {
                Happened::Existing => Change::Existing,
                Happened::Added => Change::Added,
                Happened::Modified => Change::Modified,
                Happened::Deleted => Change::Deleted,
            };
            let (object, error) = match async { encoding.render_object(&endpoint.present(object?).await?) }.await {
                Ok(document) => (Some(document), String::new()),
                Err(error) => (None, error.to_string()),
            };
            let (resource_version, oldest_version) = (version.to_string(), oldest_version.clone());
            out.send(HistoryResponse {
                resource_version,
                change: change.into(),
                manager,
                object,
                error,
                oldest_version,
            })
            .await?;
            is_empty = false;
        }
    }
    let place =
        if request.namespace.is_empty() { String::new() } else { format!(" in the namespace {}", request.namespace) };
    let why = || {
        format!(
            "{} {:?} has not existed{place} since version {oldest_version}, where the history starts",
            request.resource, request.name
        )
    };
    if is_empty {
        Err(Status::not_found(&registry.resource.name, &request.name).with(|it| it.message = why()))
    } else {
        Ok(())
    }
}

pub async fn undelete(
    control: Arc<Control>,
    request: UndeleteRequest,
    out: Responder<UndeleteResponse>,
) -> Result<(), Status> {
    let UndeleteRequest { resource, namespace, name, label_selector, field_selector, since_version, values, dry_run } =
        request;
    check_selectors(control.limits(), &label_selector, &field_selector)?;
    if !dry_run {
        control.check_writable()?;
    }
    if values.len() > MAX_SAVED_VALUES {
        return Err(Status::too_large(format_args!("a request may have at most {MAX_SAVED_VALUES} values")));
    }
    let (registry, _in_flight) = admit(&control, &resource).await?;
    let undeletion =
        registry.stored_endpoint()?.undeletion(&namespace, &name, &label_selector, &field_selector, dry_run)?;
    let candidates = match values.is_empty() {
        true => undeletion.in_history(ResourceVersion::parse(&since_version)?).await?,
        false => values
            .into_iter()
            .map(|it| undeletion.saved(&it.namespace, &it.name, it.key.into(), it.value.into()))
            .collect::<Result<_, _>>()?,
    };
    // A CRD's write changes the catalog, and large objects would add up.
    let at_once = if registry.resource.name.is_crds() { 1 } else { OBJECTS_AT_ONCE };
    for candidates in candidates.chunks(at_once * 8) {
        // Or each object would wait for a silent cluster in its turn.
        undeletion.latest().await?;
        let runs = candidates
            .iter()
            .map(|candidate| undeletion.run(candidate).map(move |outcome| response(candidate, outcome)).boxed());
        let responses: Vec<_> = stream::iter(Vec::from_iter(runs)).buffered(at_once).collect().await;
        for response in responses.into_iter().flatten() {
            out.send(response).await?;
        }
    }
    Ok(())
}

fn response(
    Candidate { name, .. }: &Candidate,
    outcome: Result<Option<Undeleted>, Status>,
) -> Option<UndeleteResponse> {
    let (namespace, name) =
        (name.namespace.as_ref().map_or("", Segment::as_str).to_owned(), name.name.as_str().to_owned());
    let of = |outcome: Outcome| UndeleteResponse { namespace, name, outcome: outcome.into(), ..Default::default() };
    Some(match outcome.transpose()? {
        Ok(Undeleted::Restored(object)) => {
            UndeleteResponse { uid: object.uid().to_owned(), owners: owners(&object), ..of(Outcome::Restored) }
        }
        Ok(Undeleted::Exists { is_same_object: false, .. }) => of(Outcome::Recreated),
        Ok(Undeleted::Exists { changed_fields, .. }) if changed_fields.is_empty() => of(Outcome::Unchanged),
        Ok(Undeleted::Exists { changed_fields, .. }) => UndeleteResponse { changed_fields, ..of(Outcome::Changed) },
        Err(error) => UndeleteResponse { error: error.to_string(), ..of(Outcome::Failed) },
    })
}

fn owners(object: &Object) -> Vec<Owner> {
    let references = scan::at(object.json(), &["metadata", "ownerReferences"]).unwrap_or_default();
    let owner = |reference: &str| {
        let text = |member| scan::at(reference, &[member]).and_then(scan::string).unwrap_or_default().into_owned();
        Owner { api_version: text("apiVersion"), kind: text("kind"), name: text("name"), uid: text("uid") }
    };
    scan::items(references, 0).map(|reference| owner(&references[reference])).collect()
}
