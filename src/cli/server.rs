//! Start-up and shutdown of a server, for `stowage serve` and for programs that hold one in process.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::sync::Arc;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::Error;
use super::configuration::ConfigurationArgs;
use super::listeners::{ListenerArgs, check_no_loop};
use super::memory::MemoryArgs;
use super::shutdown::{ShutdownArgs, StopSignals};
use crate::api::{etcd, objects, rest};
use crate::config::server::{ListenerApi, LogFormat, Shutdown};
use crate::config::{Inputs, MemoryFlags};
use crate::control::{ConfigMapMode, Control, Options};
use crate::keyspace::Access;
use crate::server::{ListenAddress, Listener, Telemetry, layered};

#[derive(Parser)]
pub struct ServeArgs {
    #[command(flatten)]
    configuration: ConfigurationArgs,
    #[command(flatten)]
    listeners: ListenerArgs,
    /// Where to serve /livez, /readyz and /metrics over HTTP: host:port or unix:PATH
    #[arg(long, value_name = "ADDR")]
    admin_listen: Option<ListenAddress>,
    /// How many threads serve calls [default: half of the cores]
    #[arg(long, value_name = "COUNT")]
    threads: Option<NonZeroUsize>,
    /// Refuse every write, and write nothing at all to any cluster
    #[arg(long, conflicts_with = "share_with_kube_apiserver")]
    read_only: bool,
    /// Serve this etcd snapshot, member's database file or backup in place of the clusters
    #[arg(long, value_name = "FILE", requires = "read_only")]
    snapshot: Option<std::path::PathBuf>,
    #[command(flatten)]
    sharing: SharingArgs,
    /// Clean up as kube-controller-manager would: keep namespaces, empty deleted ones and CRDs, and collect garbage
    #[arg(long, conflicts_with_all = ["read_only", "share_with_kube_apiserver"])]
    standalone: bool,
    /// Give up the objects in this cluster, which is lost and no longer declared, or this resource's share in those of a
    /// former cohabitant. It works once for each name. May be repeated
    #[arg(long, value_name = "NAME", conflicts_with = "read_only")]
    abandon: Vec<String>,
    /// Serve reads and watches from memory, once that is proven fresh
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, default_missing_value = "true", action = clap::ArgAction::Set)]
    watch_cache: bool,
    #[command(flatten)]
    memory: MemoryArgs,
    /// Also read configuration from the ConfigMaps stowage-storage and stowage-catalog in kube-system
    #[arg(long, value_name = "NEED")]
    config_from_cluster: Option<FromCluster>,
    /// The form of the log: text, or json for one object a line [default: text]
    #[arg(long, value_name = "FORMAT", value_parser = LogFormat::parse)]
    log_format: Option<LogFormat>,
    #[command(flatten)]
    shutdown: ShutdownArgs,
}

#[derive(clap::Args)]
pub struct SharingArgs {
    /// Write to an etcd although a kube-apiserver uses it. Such writes bypass its admission, validation and allocators
    #[arg(long)]
    share_with_kube_apiserver: bool,
}

impl SharingArgs {
    pub fn access(&self) -> Access {
        if self.share_with_kube_apiserver { Access::SharedWithKubeApiserver } else { Access::ReadWrite }
    }
}

impl ServeArgs {
    pub fn log_format(&self) -> LogFormat {
        self.log_format.unwrap_or_else(|| LogFormat::configured(&self.configuration.inputs()))
    }

    /// A sidecar shares its cores with its frontend, and a thread that is seldom busy costs more in waking than it does.
    pub fn threads(&self) -> NonZeroUsize {
        let half = || NonZeroUsize::new(std::thread::available_parallelism().ok()?.get() / 2);
        self.threads.or_else(half).unwrap_or(NonZeroUsize::MIN)
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FromCluster {
    /// A missing ConfigMap is a warning
    Optional,
    /// A missing ConfigMap is an error
    Required,
}

/// A running server. Dropping it stops it, without waiting.
pub struct Server {
    control: Arc<Control>,
    addresses: Vec<String>,
    /// Of the listener at each address.
    securities: Vec<String>,
    etcd_addresses: Vec<String>,
    http_addresses: Vec<String>,
    tasks: TaskTracker,
    stop: DropGuard,
    telemetry: Telemetry,
    shutdown: Shutdown,
}

impl Server {
    /// Starts a server on the current tokio runtime. `flags` are those of `stowage serve`; `--threads` has no effect.
    pub async fn start(flags: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, Error> {
        let words = std::iter::once("stowage serve".into()).chain(flags.into_iter().map(Into::into));
        Self::launch(ServeArgs::try_parse_from(words).map_err(Error::new)?).await
    }

    async fn launch(args: ServeArgs) -> Result<Self, Error> {
        let flags = args.memory.flags();
        let memory = MemoryFlags { watch_cache: if args.watch_cache { flags.watch_cache } else { Some(0) }, ..flags };
        let inputs = Inputs { memory, snapshot: args.snapshot.clone(), ..args.configuration.inputs() };
        let access = if args.read_only { Access::ReadOnly } else { args.sharing.access() };
        let from_cluster = args.config_from_cluster.map(|need| match need {
            FromCluster::Optional => ConfigMapMode::Optional,
            FromCluster::Required => ConfigMapMode::Required,
        });
        let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
        let control = Control::start(
            Options {
                inputs,
                access,
                from_cluster,
                abandoned: args.abandon.clone(),
                has_etcd_listener: !args.listeners.etcd_listen.is_empty(),
                is_standalone: args.standalone,
            },
            &tasks,
            &stopping,
        )
        .await
        .map_err(Error::new)?;
        let limits = control.limits();
        tracing::info!("the memory budget is {} MiB", limits.memory_budget >> 20);
        let available = crate::budget::available();
        if limits.memory_budget > available {
            tracing::warn!(
                "the memory budget is more than the {} MiB that this process can have; lower it",
                available >> 20
            );
        }
        if limits.is_overcommitted() {
            tracing::warn!("the watch caches may take more than the memory budget has room for; lower their size");
        }
        let configured = control.snapshot().server.clone();
        let admin_address = args.admin_listen.as_ref().or(configured.admin_address.as_ref());
        let stop = stopping.clone().drop_guard();
        let prepare = || {
            let listeners = args.listeners.over(&configured)?;
            check_no_loop(&listeners, &control.snapshot().rules.clusters)?;
            let serves_etcd = listeners.iter().any(|it| it.api == ListenerApi::Etcd);
            let apis = [&*objects::API].into_iter().chain(serves_etcd.then(|| &*etcd::API)).collect();
            Ok((listeners, Telemetry::start(&control, apis, admin_address.is_some()).map_err(Error::new)?))
        };
        let (listeners, telemetry) = match prepare() {
            Ok(prepared) => prepared,
            Err(error) => {
                drop(stop);
                control.close().await;
                return Err(error);
            }
        };
        let shutdown = args.shutdown.over(configured.operations.shutdown);
        let mut server = Self {
            control,
            addresses: Vec::new(),
            securities: Vec::new(),
            etcd_addresses: Vec::new(),
            http_addresses: Vec::new(),
            tasks: tasks.clone(),
            stop,
            telemetry,
            shutdown,
        };
        let mut bound = Vec::new();
        for settings in listeners {
            let address = settings.address.clone();
            if matches!(address, ListenAddress::Tcp(_)) {
                server.telemetry.health.note_tcp_listener();
            }
            match Listener::bind(settings, server.control.snapshot().policy.is_some()).await {
                Ok(listener) => bound.push(listener),
                Err(error) => {
                    bound.iter().for_each(Listener::remove_socket_file);
                    server.close().await;
                    return Err(Error::new(format_args!("cannot listen at {address}: {error}")));
                }
            }
        }
        server.serve_on(bound, &stopping);
        if let Some(address) = admin_address {
            let listener = match Listener::bind_open(address).await {
                Ok(listener) => listener,
                Err(error) => {
                    server.close().await;
                    return Err(Error::new(format_args!("cannot serve the admin endpoints at {address}: {error}")));
                }
            };
            tracing::info!("admin endpoints on {}", listener.address);
            server.telemetry.serve_endpoints(listener);
        }
        Ok(server)
    }

    fn serve_on(&mut self, listeners: Vec<Listener>, stopping: &CancellationToken) {
        let (control, telemetry) = (&self.control, &self.telemetry);
        let services = objects::services(control, &listeners, telemetry, stopping);
        let (stack, mut etcd_stack, mut http_stack) =
            (layered(&objects::API, services.clone(), control, telemetry), None, None);
        for listener in listeners {
            let (address, security) = (listener.address.to_string(), listener.settings.security());
            let stack = match listener.settings.api {
                ListenerApi::Objects => {
                    self.addresses.push(address);
                    self.securities.push(security);
                    &stack
                }
                ListenerApi::Etcd => {
                    tracing::info!(security, "serving etcd's API on {address}");
                    self.etcd_addresses.push(address);
                    &*etcd_stack.get_or_insert_with(|| etcd::stack(control, telemetry, stopping))
                }
                ListenerApi::Http => {
                    tracing::info!(security, "serving Kubernetes' HTTP API on {address}");
                    self.http_addresses.push(address);
                    &*http_stack.get_or_insert_with(|| rest::stack(services.clone(), control, telemetry))
                }
            };
            self.tasks.spawn(listener.serve(stack.clone(), self.tasks.clone(), stopping.clone()));
        }
    }

    /// One for each listener, with the port that was chosen for port 0.
    pub fn addresses(&self) -> &[String] {
        &self.addresses
    }

    /// The same, for the listeners of etcd's API.
    pub fn etcd_addresses(&self) -> &[String] {
        &self.etcd_addresses
    }

    /// The same, for the listeners of Kubernetes' HTTP API.
    pub fn http_addresses(&self) -> &[String] {
        &self.http_addresses
    }

    /// Fails readiness and waits for the shutdown delay. Then it lets calls finish, ends watches so that they can
    /// resume, and releases the embedded files.
    pub async fn shutdown(self) {
        self.telemetry.health.drain();
        tokio::time::sleep(self.shutdown.delay).await;
        self.close().await;
    }

    /// A connection that outlasts the timeout ends with its client, or with the runtime.
    async fn close(self) {
        drop(self.stop);
        self.tasks.close();
        if tokio::time::timeout(self.shutdown.timeout, self.tasks.wait()).await.is_err() {
            tracing::warn!("gave up on the connections that were still open after {:?}", self.shutdown.timeout);
        }
        self.control.close().await;
        self.telemetry.close().await;
    }
}

pub async fn serve(args: ServeArgs) -> Result<(), Error> {
    let mut stop = StopSignals::catch().map_err(Error::new)?;
    let mut hangup = signal(SignalKind::hangup()).map_err(Error::new)?;
    super::open_files::raise_limit();
    let server = Server::launch(args).await?;
    for (address, security) in server.addresses.iter().zip(&server.securities) {
        tracing::info!(security, "listening on {address}");
    }
    let reloads = async {
        while hangup.recv().await.is_some() {
            server.control.reload("of SIGHUP").await;
        }
    };
    tokio::select! {
        () = reloads => {}
        () = stop.next() => {}
    }
    tracing::info!("stopping");
    tokio::select! {
        () = server.shutdown() => Ok(()),
        () = stop.next() => {
            tracing::warn!("stopped at once, at a second signal");
            crate::log_queue::flush();
            // Returning would wait for the runtime's blocking work.
            std::process::exit(1)
        }
    }
}
