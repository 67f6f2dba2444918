//! Admin.Move: a mover's reports as responses.

use futures::stream::{self, BoxStream, StreamExt};
use tokio_util::sync::CancellationToken;

use super::proto::{self, MoveRequest, MoveResponse, MoveStep};
use crate::control::Control;
use crate::keyspace::{self, Consent, Location, MoveStep as Step, Report};
use crate::object::{Reason, Status};
use crate::server::deadline::Deadline;

pub type Responses = BoxStream<'static, Result<MoveResponse, tonic::Status>>;

pub async fn start(
    control: &Control,
    MoveRequest { resource, all, dry_run, cleanup, despite_kube_apiserver, discard_changes }: MoveRequest,
    deadline: Deadline,
    stopping: CancellationToken,
) -> Result<Responses, Status> {
    if all != resource.is_empty() {
        return Err(Status::bad_request("give either a `resource` or `all`"));
    }
    let request =
        keyspace::MoveRequest { dry_run, cleanup, consent: Consent { despite_kube_apiserver, discard_changes } };
    let reports = deadline.read(control.placements.relocate((!all).then_some(&resource), request, stopping)).await?;
    let responses = stream::try_unfold(reports, move |mut reports| async move {
        let report = deadline.read(async { Ok(reports.recv().await.transpose()?) }).await;
        let report = report.map_err(|error| if dry_run { error } else { interrupted(error) })?;
        Ok(report.map(|report| (response(report), reports)))
    });
    Ok(responses.boxed())
}

/// ServiceUnavailable would say that nothing was written.
fn interrupted(error: Status) -> Status {
    error.with(|it| {
        if matches!(it.reason, Reason::ServiceUnavailable | Reason::Timeout) {
            (it.reason, it.outcome_unknown) = (Reason::Timeout, true);
        }
    })
}

pub fn place(location: Location) -> proto::Place {
    let Location { cluster, endpoints, directory, .. } = location;
    proto::Place { cluster, endpoints, key_prefix: directory.path(), stored_as: directory.stored_as }
}

fn response(Report { name: resource, step, from, to, warnings }: Report) -> MoveResponse {
    let (from, to) = (from.map(place), to.map(place));
    let mut response = MoveResponse { resource, from, to, warnings, ..Default::default() };
    let kind;
    (kind, response.done, response.objects) = match step {
        Step::Needless => (MoveStep::Needless, 0, 0),
        Step::Planned { keys: objects } => (MoveStep::Planned, 0, objects),
        Step::Copying { done, keys: objects } => (MoveStep::Copying, done, objects),
        Step::Verifying { done, keys: objects } => (MoveStep::Verifying, done, objects),
        Step::Switching => (MoveStep::Switching, 0, 0),
        Step::Cleaned { keys: objects } => (MoveStep::Cleaned, objects, objects),
        Step::Moved { keys: objects, write_pause } => {
            response.write_pause = write_pause.try_into().ok();
            (MoveStep::Moved, objects, objects)
        }
        Step::Failed(error) => {
            response.error = Status::from(error).to_string();
            (MoveStep::Failed, 0, 0)
        }
    };
    MoveResponse { step: kind.into(), ..response }
}
