//! The body of a request. It is read only once the layers ask for the call's message, and so under their timeout.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::control::Control;
use crate::object::Status;

const DRAIN_TIME: Duration = Duration::from_secs(2);

pub struct Unread(pub Option<Incoming>);

impl Unread {
    pub async fn read(mut self, control: Arc<Control>) -> Result<Bytes, Status> {
        let Some(body) = self.0.as_mut().filter(|body| !body.is_end_stream()) else { return Ok(Bytes::new()) };
        let (limit, mut share) = (control.limits().request_bytes, control.memory().requests.empty_share());
        let check = |bytes: u64| match bytes > limit as u64 {
            true => Err(Status::past_limit(
                format_args!("the request has at least {bytes} bytes"),
                "requestBytes",
                limit,
                "send a smaller object, or a patch",
            )),
            false => Ok(()),
        };
        check(body.size_hint().lower())?;
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|why| Status::bad_request(format_args!("the body cannot be read: {why}")))?;
            let chunk = frame.into_data().unwrap_or_default();
            check((bytes.len() + chunk.len()) as u64)?;
            share.grow_to_most(bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        self.0 = None;
        Ok(bytes.into())
    }
}

impl Drop for Unread {
    /// A client that is still sending would see a broken connection in place of its refusal.
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream()) {
            tokio::spawn(tokio::time::timeout(
                DRAIN_TIME,
                async move { while let Some(Ok(_)) = body.frame().await {} },
            ));
        }
    }
}
