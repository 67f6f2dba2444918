//! The connection that carries a member's calls, each of which has one request and one answer.
//!
//! It speaks to h2 directly, because tonic's channel passes each call through four more tasks. It sends no pings, since
//! a slow call has its member probed.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use etcd_client::Txn;
use etcd_client::proto::{PbRangeResponse, PbTxnRequest, PbTxnResponse};
use futures::future::{BoxFuture, FutureExt, Shared, ready};
use h2::client::SendRequest;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use prost::Message;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::{Code, ConnectError, Status};
use tower::util::BoxCloneSyncService;

use super::connect::Connector;
use super::login::Token;
use crate::offload::{self, Work};

/// A flag for compression, and a length.
const HEADER_BYTES: usize = 5;
const STREAM_WINDOW: u32 = 2 << 20;
/// Many times a stream's, so that answers whose callers are busy hold up no other.
const CONNECTION_WINDOW: u32 = 32 * STREAM_WINDOW;
/// Until etcd has told its own limit.
const FIRST_STREAMS: usize = 100;

/// The connection closes when its last call has ended.
struct Open {
    sender: SendRequest<Bytes>,
    _task: AbortOnDropHandle<Result<(), h2::Error>>,
}

type Opening = Shared<BoxFuture<'static, Result<Arc<Open>, Status>>>;

/// It connects at its first call, and again when the connection has ended.
pub struct Calls {
    connector: Arc<Connector>,
    token: Option<Token>,
    transactions: Uri,
    ranges: Uri,
    opening: Mutex<Option<Opening>>,
}

impl Calls {
    pub fn new(connector: Arc<Connector>, token: Option<Token>) -> Arc<Self> {
        let [transactions, ranges] =
            ["/etcdserverpb.KV/Txn", "/etcdserverpb.KV/Range"].map(|path| connector.uri(Uri::from_static(path)));
        Arc::new(Self { connector, token, transactions, ranges, opening: Mutex::default() })
    }

    /// An answer of more than `max_bytes` is dropped unread.
    pub async fn txn(self: Arc<Self>, txn: Txn, max_bytes: usize) -> Result<PbTxnResponse, etcd_client::Error> {
        let framed = frame(PbTxnRequest::from(txn))?;
        Ok(unframe(&self.call(self.transactions.clone(), framed, max_bytes).await?)?)
    }

    pub async fn range(
        self: Arc<Self>,
        range: impl Message,
        max_bytes: usize,
    ) -> Result<PbRangeResponse, etcd_client::Error> {
        Ok(unframe(&self.call(self.ranges.clone(), frame(range)?, max_bytes).await?)?)
    }

    /// For etcd's client, which makes the rarer calls.
    pub fn channel(self: Arc<Self>) -> etcd_client::Channel {
        let call = move |request: Request<Body>| {
            let calls = self.clone();
            async move {
                let (head, body) = request.into_parts();
                let framed = body.collect().await?.to_bytes();
                let answer = calls.call(calls.connector.uri(head.uri), framed, usize::MAX).await?;
                let mut trailers = HeaderMap::new();
                Status::ok("").add_header(&mut trailers)?;
                let body = Full::new(Bytes::from(answer)).with_trailers(ready(Some(Ok(trailers))));
                Ok::<_, tower::BoxError>(Response::new(Body::new(body)))
            }
        };
        etcd_client::Channel::Custom(BoxCloneSyncService::new(tower::service_fn(call)))
    }

    /// The request and the answer are messages behind their headers.
    async fn call(&self, uri: Uri, framed: Bytes, max_bytes: usize) -> Result<Vec<u8>, Status> {
        let mut is_retry = false;
        let (_open, (response, mut stream)) = loop {
            let opening = self.opening();
            let open = opening.clone().await.inspect_err(|_| self.forget(&opening))?;
            match open.sender.clone().send_request(self.head(uri.clone()), false) {
                Ok(sent) => break (open, sent),
                Err(ended) => {
                    self.forget(&opening);
                    if std::mem::replace(&mut is_retry, true) {
                        return Err(not_sent(ended));
                    }
                }
            }
        };
        // If this fails, the response tells why.
        let _ = stream.send_data(framed, true);
        let (head, mut body) = response.await.map_err(broken)?.into_parts();
        if let Some(refusal) = Status::from_header_map(&head.headers).filter(|it| it.code() != Code::Ok) {
            return Err(refusal);
        }
        if head.status != http::StatusCode::OK {
            return Err(Status::unknown(format!("it answers with the HTTP status {}", head.status)));
        }
        let mut answer = Vec::new();
        while let Some(chunk) = body.data().await {
            let chunk = chunk.map_err(broken)?;
            body.flow_control().release_capacity(chunk.len()).map_err(broken)?;
            answer.extend_from_slice(&chunk);
            if let Some(length) = answer.get(1..HEADER_BYTES).map(|mut length| length.get_u32() as usize) {
                if length > max_bytes {
                    return Err(Status::out_of_range("decoded message length too large"));
                }
                answer.reserve_exact((HEADER_BYTES + length).saturating_sub(answer.len()));
            }
        }
        let trailers = body.trailers().await.map_err(broken)?;
        offload::checkpoint(Work::Copy(answer.len())).await;
        match trailers.as_ref().and_then(Status::from_header_map) {
            Some(status) if status.code() == Code::Ok => Ok(answer),
            Some(refusal) => Err(refusal),
            None => Err(Status::unknown("its answer has no gRPC status")),
        }
    }

    fn head(&self, uri: Uri) -> Request<()> {
        let mut head = Request::new(());
        (*head.method_mut(), *head.uri_mut()) = (http::Method::POST, uri);
        let headers = head.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(TE, HeaderValue::from_static("trailers"));
        // A member without a leader then refuses at once.
        headers.insert(const { HeaderName::from_static("hasleader") }, HeaderValue::from_static("true"));
        self.token.iter().for_each(|token| token.sign(&mut head));
        head
    }

    /// In a task of its own, so that its time limit holds even if every caller has left.
    fn opening(&self) -> Opening {
        let start = || {
            let task = tokio::spawn(open(self.connector.clone()));
            task.map(|opened| opened.unwrap_or_else(|error| Err(not_sent(error)))).boxed().shared()
        };
        self.opening.lock().get_or_insert_with(start).clone()
    }

    fn forget(&self, failed: &Opening) {
        self.opening.lock().take_if(|current| current.ptr_eq(failed));
    }
}

async fn open(connector: Arc<Connector>) -> Result<Arc<Open>, Status> {
    let mut settings = h2::client::Builder::new();
    settings.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    settings.initial_max_send_streams(FIRST_STREAMS).enable_push(false);
    // Late answers to cancelled calls count as errors, and 1,024 would end the connection.
    settings.max_local_error_reset_streams(None);
    let stream = connector.connect_for_calls().await.map_err(not_sent)?;
    let (sender, connection) = settings.handshake(stream).await.map_err(not_sent)?;
    Ok(Arc::new(Open { sender, _task: AbortOnDropHandle::new(tokio::spawn(connection)) }))
}

fn frame(message: impl Message) -> Result<Bytes, Status> {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(HEADER_BYTES + length);
    framed.put_u8(0);
    framed.put_u32(length.try_into().map_err(|_| Status::invalid_argument("request is too large"))?);
    message.encode_raw(&mut framed);
    Ok(framed.into())
}

/// One that was cut short could read as a lost swap, or as a range without keys.
fn unframe<M: Message + Default>(framed: &[u8]) -> Result<M, Status> {
    match framed.split_first_chunk::<HEADER_BYTES>() {
        Some((&[0, ref length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => {
            M::decode(message).map_err(|error| Status::internal(error.to_string()))
        }
        _ => Err(Status::internal("its answer is not one whole message")),
    }
}

fn not_sent(cause: impl Into<tower::BoxError>) -> Status {
    Status::from_error(ConnectError(cause.into()).into())
}

fn broken(cause: h2::Error) -> Status {
    Status::from_error(cause.into())
}
