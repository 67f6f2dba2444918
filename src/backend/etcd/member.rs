//! One endpoint: its connections, and what is known of its health. However many calls wait, one probe runs at a time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use etcd_client::proto::PbStatusResponse;
use etcd_client::{Client, ConnectOptions, GetOptions, KvClient, WatchOptions};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tonic::Code;

use super::calls::Calls;
use super::connect::Connector;
use super::failure::{Failure, cause, is_denial, wants_login};
use super::login::Token;
use super::watch_stream::{Placement, Subscription, WatchStreams};
use crate::backend::{EndpointHealth, Login, Revision, Space};

/// The key that etcd's own health check reads.
const PROBE_KEY: &str = "health";
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const METRICS_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a member may be without a quorum before it is down: two rounds of election, at etcd's default timing.
const ELECTION: Duration = Duration::from_secs(4);
/// How long a caller waits for a member that was down when last probed. The probe goes on without it.
const SECOND_CHANCE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    /// Not probed yet, or without a quorum for no longer than an election takes.
    Unsure,
    Down(String),
}

struct Connection {
    calls: Arc<Calls>,
    client: Client,
    watches: WatchStreams,
    token: Option<Token>,
}

impl Connection {
    fn new(connector: &Arc<Connector>, login: Option<&Login>) -> Self {
        let token = login.cloned().map(Token::new);
        let calls = Calls::new(connector.clone(), token.clone());
        let for_watches = match &token {
            Some(token) => token.attach(connector.channel_for_watches()),
            None => etcd_client::Channel::Tonic(connector.channel_for_watches()),
        };
        let [client, watcher] = [calls.clone().channel(), for_watches].map(|channel| {
            // Without `require_leader`, a watch on a member that is cut off stays silent.
            let options = ConnectOptions::new().with_require_leader(true);
            let client = Client::from_channel(channel, Some(options));
            let client = tokio::task::unconstrained(client).now_or_never().and_then(Result::ok);
            client.expect("a client without credentials is made without I/O")
        });
        let watches = WatchStreams::new(watcher.watch_client());
        Self { calls, client, watches, token }
    }

    /// The read of a probe, which also logs in. A call or a watch whose token has died has its member probed before it
    /// is tried again, so all of them share one login.
    async fn read_probe_key(&self, options: GetOptions) -> Result<(), etcd_client::Error> {
        let read = || {
            let (mut kv, options) = (self.client.kv_client(), options.clone().with_count_only());
            async move { kv.get(PROBE_KEY, Some(options)).await.map(drop) }
        };
        let Some(token) = &self.token else { return read().await };
        if token.is_held() {
            match read().await {
                Err(error) if wants_login(&error) => {}
                outcome => return outcome,
            }
        }
        token.renew(&self.client).await?;
        self.watches.note_login();
        read().await
    }
}

#[derive(Default)]
struct Probing {
    running: Option<Shared<BoxFuture<'static, Health>>>,
    /// The start of the first, and the end of the last, of a run of probes that found no quorum.
    without_quorum: Option<(Instant, Instant)>,
}

pub struct Member {
    pub url: String,
    pub connector: Arc<Connector>,
    login: Option<Login>,
    connection: ArcSwap<Connection>,
    health: watch::Sender<Health>,
    /// The last probe passed, and no call has failed since.
    trusted: AtomicBool,
    created: Instant,
    /// When it last completed a call that needs a quorum, in microseconds since `created`.
    heard: AtomicU64,
    probing: Mutex<Probing>,
    /// With the number of connections at the time.
    quota: Mutex<Option<(u64, i64)>>,
}

impl Member {
    pub fn new(url: String, connector: Connector, login: Option<Login>) -> Self {
        let connector = Arc::new(connector);
        Self {
            url,
            connection: ArcSwap::from_pointee(Connection::new(&connector, login.as_ref())),
            login,
            connector,
            health: watch::Sender::new(Health::Unsure),
            trusted: AtomicBool::new(false),
            created: Instant::now(),
            heard: AtomicU64::new(0),
            probing: Mutex::default(),
            quota: Mutex::default(),
        }
    }

    pub fn kv(&self) -> KvClient {
        self.connection.load().client.kv_client().max_decoding_message_size(usize::MAX)
    }

    pub fn calls(&self) -> Arc<Calls> {
        self.connection.load().calls.clone()
    }

    pub fn client(&self) -> Client {
        self.connection.load().client.clone()
    }

    pub fn is_trusted(&self) -> bool {
        self.trusted.load(Relaxed)
    }

    /// Makes the next call wait for a probe.
    pub fn suspect(&self) {
        self.trusted.store(false, Relaxed);
    }

    pub fn last_heard(&self) -> Instant {
        self.created + Duration::from_micros(self.heard.load(Relaxed))
    }

    fn hear(&self) {
        self.heard.store(self.created.elapsed().as_micros() as u64, Relaxed);
    }

    /// Learns from the end of a call.
    pub fn observe<T>(&self, outcome: Result<T, etcd_client::Error>) -> Result<T, Failure> {
        let outcome = outcome.map_err(|error| Failure::classify(&self.url, &error));
        match outcome {
            Ok(_) => self.hear(),
            Err(Failure::NotSent(_) | Failure::Unknown(_)) => self.suspect(),
            Err(Failure::Final(_) | Failure::LeaseNotFound(_)) => {}
        }
        outcome
    }

    /// As [`WatchStreams::subscribe`]. The watch ends when a probe finds the member down, which counts as watched until then.
    pub async fn watch(
        &self,
        options: (Vec<u8>, WatchOptions),
        wants_own_stream: bool,
        reports_progress: bool,
    ) -> Result<(Subscription, Revision), etcd_client::Error> {
        let mut health = self.health.subscribe();
        let down = async move { drop(health.wait_for(|health| matches!(health, Health::Down(_))).await) };
        let connection = self.connection.load_full();
        connection.watches.subscribe(options, Placement { wants_own_stream, reports_progress, down }).await
    }

    pub fn is_watched(&self) -> bool {
        self.health.receiver_count() > 0
    }

    /// Starts a probe, or joins the one that runs. It runs to its end even if no one waits.
    pub fn probe(self: &Arc<Self>) -> Shared<BoxFuture<'static, Health>> {
        let start = || {
            let task = tokio::spawn(self.clone().run_probe());
            task.map(|health| health.unwrap_or_else(|error| Health::Down(error.to_string()))).boxed().shared()
        };
        self.probing.lock().running.get_or_insert_with(start).clone()
    }

    /// As [`Self::probe`], but waits only briefly for a member that is known to be down.
    pub async fn check(self: &Arc<Self>) -> Health {
        let mut probe = self.probe();
        if let Ok(health) = timeout(SECOND_CHANCE, &mut probe).await {
            return health;
        }
        let known = self.health.borrow().clone();
        if matches!(known, Health::Down(_)) { known } else { probe.await }
    }

    pub async fn report(self: &Arc<Self>) -> EndpointHealth {
        let ask = async {
            match self.check().await {
                Health::Up => self.status().await.map_err(|error| cause(&error)),
                Health::Unsure => Err("it has no quorum".to_owned()),
                Health::Down(cause) => Err(cause),
            }
        };
        let (state, space) = match timeout(PROBE_TIMEOUT, ask).await.unwrap_or_else(|_| Err(silence())) {
            Ok(Some(status)) => (Ok(status.0.version.clone()), Some(self.space(&status.0).await)),
            other => (other.map(|_| "unknown".to_owned()), None),
        };
        EndpointHealth { endpoint: self.url.clone(), state, space }
    }

    pub async fn space(&self, status: &PbStatusResponse) -> Space {
        let quota = if status.db_size_quota == 0 { self.quota_in_metrics().await } else { status.db_size_quota };
        let alarms = status.errors.iter().filter_map(|it| Some(it.split_once("alarm:")?.1.trim().to_owned()));
        Space {
            size: status.db_size.unsigned_abs(),
            in_use: Some(status.db_size_in_use.unsigned_abs()),
            quota: u64::try_from(quota).ok().filter(|it| *it > 0),
            alarms: BTreeSet::from_iter(alarms).into_iter().collect(),
        }
    }

    /// Before 3.6, only those have it. It changes only with a restart.
    async fn quota_in_metrics(&self) -> i64 {
        let connections = self.connector.connections.load(Relaxed);
        if let Some((_, quota)) = self.quota.lock().filter(|(when, _)| *when == connections) {
            return quota;
        }
        let Ok(quota) = timeout(METRICS_TIMEOUT, self.connector.metric("etcd_server_quota_backend_bytes ")).await
        else {
            return 0;
        };
        self.quota.lock().insert((connections, quota.unwrap_or_default() as i64)).1
    }

    /// `None` from the releases that tell only an administrator.
    pub async fn status(&self) -> Result<Option<etcd_client::StatusResponse>, etcd_client::Error> {
        match self.client().status().await {
            Err(error) if is_denial(&error) => Ok(None),
            status => status.map(Some),
        }
    }

    async fn run_probe(self: Arc<Self>) -> Health {
        let started = Instant::now();
        let reply = self.examine().await;
        let mut probing = self.probing.lock();
        let earlier = probing.without_quorum.take().filter(|&(_, last)| started.duration_since(last) < ELECTION);
        let health = match reply {
            Reply::Served => {
                self.hear();
                Health::Up
            }
            // Other calls got through meanwhile: it is only busy.
            Reply::Silent if self.last_heard() > started + PROBE_TIMEOUT / 2 => Health::Up,
            Reply::NoQuorum(cause) => {
                let since = earlier.map_or(started, |(first, _)| first);
                probing.without_quorum = Some((since, Instant::now()));
                if since.elapsed() < ELECTION { Health::Unsure } else { Health::Down(cause) }
            }
            Reply::Silent => self.abandon_connection(silence()),
            Reply::Failed(cause) => self.abandon_connection(cause),
        };
        self.trusted.store(health == Health::Up, Relaxed);
        match (self.health.send_replace(health.clone()), &health) {
            (Health::Up | Health::Unsure, Health::Down(cause)) => {
                tracing::warn!("etcd at {} is down: {cause}", self.url)
            }
            (Health::Unsure | Health::Down(_), Health::Up) => tracing::info!("etcd at {} is up", self.url),
            _ => {}
        }
        probing.running = None;
        health
    }

    /// TCP would take minutes to give up on a connection to a host that has vanished.
    fn abandon_connection(&self, cause: String) -> Health {
        self.connection.store(Arc::new(Connection::new(&self.connector, self.login.as_ref())));
        Health::Down(cause)
    }

    /// Two reads tell a member that hangs from one that waits for a leader that hangs.
    async fn examine(&self) -> Reply {
        match self.ask(GetOptions::new().with_serializable()).await {
            Reply::Served => {}
            other => return other,
        }
        self.health.send_if_modified(|health| {
            let was_down = matches!(health, Health::Down(_));
            if was_down {
                *health = Health::Unsure;
            }
            was_down
        });
        let asked = Instant::now();
        match self.ask(GetOptions::new()).await {
            Reply::Silent if self.last_heard() > asked + PROBE_TIMEOUT / 2 => Reply::Served,
            Reply::Silent => Reply::NoQuorum("it has no quorum".to_owned()),
            other => other,
        }
    }

    async fn ask(&self, options: GetOptions) -> Reply {
        let connection = self.connection.load_full();
        let error = match timeout(PROBE_TIMEOUT, connection.read_probe_key(options)).await {
            Ok(Ok(())) => return Reply::Served,
            Ok(Err(error)) => error,
            Err(_) => return Reply::Silent,
        };
        match &error {
            // A user may be confined to its own prefix.
            _ if is_denial(&error) => Reply::Served,
            etcd_client::Error::GRpcStatus(status)
                if status.code() == Code::Unavailable && status.message().starts_with("etcdserver:") =>
            {
                Reply::NoQuorum(cause(&error))
            }
            _ if self.login.is_none() && wants_login(&error) => {
                Reply::Failed("it asks for a user and a password, and the cluster has no `auth`".to_owned())
            }
            _ => Reply::Failed(cause(&error)),
        }
    }
}

enum Reply {
    Served,
    NoQuorum(String),
    Silent,
    Failed(String),
}

fn silence() -> String {
    format!("no answer in {PROBE_TIMEOUT:?}")
}
