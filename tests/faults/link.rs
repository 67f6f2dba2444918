//! One network path, as a TCP proxy on loopback whose condition can change at any moment.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::support::etcd::Port;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Sound,
    /// Open connections are closed, and new ones refused.
    Cut,
    /// Each piece waits this long, in both directions.
    Slow(Duration),
    /// Nothing passes. What was sent arrives afterwards, even if its sender has given up.
    Stalled,
    /// Requests arrive, and answers wait.
    OneWay,
}

/// Holds a connection from a certain request on, until the trap is taken off its link.
pub struct Trap {
    /// Each is the texts that one request has. They pass in this order, and whatever matches the last is held.
    cues: Vec<Vec<String>>,
    passed: AtomicUsize,
    pub sprung: CancellationToken,
}

impl Trap {
    pub fn new(cues: &[&[&str]]) -> Arc<Self> {
        let cues = cues.iter().map(|cue| cue.iter().map(|&text| text.to_owned()).collect()).collect();
        Arc::new(Self { cues, passed: AtomicUsize::new(0), sprung: CancellationToken::new() })
    }

    fn catches(&self, piece: &[u8]) -> bool {
        let (piece, next) = (String::from_utf8_lossy(piece), self.passed.load(Relaxed));
        if !self.cues[next].iter().all(|text| piece.contains(text)) {
            return false;
        }
        if next + 1 < self.cues.len() {
            self.passed.store(next + 1, Relaxed);
            return false;
        }
        self.sprung.cancel();
        true
    }
}

type Traps = watch::Receiver<Option<Arc<Trap>>>;

pub struct Link {
    port: Port,
    target: Arc<Mutex<String>>,
    condition: watch::Sender<Condition>,
    trap: watch::Sender<Option<Arc<Trap>>>,
    task: JoinHandle<()>,
}

impl Link {
    /// `target` is `HOST:PORT`, with or without `http://`.
    pub fn to(target: &str) -> Self {
        let (port, condition) = (Port::claim(), watch::Sender::new(Condition::Sound));
        let target = Arc::new(Mutex::new(target.trim_start_matches("http://").to_owned()));
        let trap = watch::Sender::new(None);
        let task = tokio::spawn(serve(port.number, target.clone(), condition.subscribe(), trap.subscribe()));
        Self { port, target, condition, trap, task }
    }

    pub fn url(&self) -> String {
        self.port.url("http")
    }

    pub fn set(&self, condition: Condition) {
        self.condition.send_replace(condition);
    }

    pub fn set_trap(&self, trap: Option<Arc<Trap>>) {
        self.trap.send_replace(trap);
    }

    pub fn redirect(&self, address: &str) {
        *self.target.lock() = address.to_owned();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(port: u16, target: Arc<Mutex<String>>, mut condition: watch::Receiver<Condition>, traps: Traps) {
    while condition.wait_for(|now| *now != Condition::Cut).await.is_ok() {
        // A child that another thread is starting may hold the last listener for a moment.
        let Ok(listener) = TcpListener::bind(("127.0.0.1", port)).await else {
            sleep(Duration::from_millis(10)).await;
            continue;
        };
        let (mut connections, for_connections) = (JoinSet::new(), condition.clone());
        let accept = async {
            while let Ok((client, _)) = listener.accept().await {
                let address = target.lock().clone();
                connections.spawn(relay(client, address, for_connections.clone(), traps.clone()));
                while connections.try_join_next().is_some() {}
            }
        };
        tokio::select! {
            () = accept => {}
            _ = condition.wait_for(|now| *now == Condition::Cut) => {}
        }
    }
}

async fn relay(
    client: TcpStream,
    address: String,
    condition: watch::Receiver<Condition>,
    traps: Traps,
) -> std::io::Result<()> {
    let server = TcpStream::connect(address).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    let _ = tokio::join!(
        copy(from_client, to_server, condition.clone(), Some(traps), &[Condition::Cut, Condition::Stalled]),
        copy(from_server, to_client, condition, None, &[Condition::Cut, Condition::Stalled, Condition::OneWay]),
    );
    Ok(())
}

async fn copy(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut condition: watch::Receiver<Condition>,
    mut traps: Option<Traps>,
    held_by: &[Condition],
) -> std::io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        if let Some(traps) = &mut traps
            && traps.borrow_and_update().as_ref().is_some_and(|trap| trap.catches(&buffer[..length]))
        {
            traps.changed().await.map_err(std::io::Error::other)?;
        }
        let now = *condition.wait_for(|now| !held_by.contains(now)).await.map_err(std::io::Error::other)?;
        if let Condition::Slow(delay) = now {
            sleep(delay).await;
        }
        if length == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..length]).await?;
    }
}
