//! Chooses the member for each call, and fails over. A write is sent again only if it was certainly not sent.
//!
//! No call has a time limit, since a large read is slow on a healthy member too. A slow call has its member probed,
//! and is given up if the probe fails.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};

use super::EtcdOptions;
use super::connect::Connector;
use super::failure::Failure;
use super::member::{Health, Member};
use super::restore_detector::RestoreDetector;
use crate::backend::Error;
use crate::backend::Tls;

/// How long a call runs before its member is probed, and that probe before a read is also sent to another member.
const PATIENCE: Duration = Duration::from_millis(300);
/// After this long without an answer, a member is probed before it gets a write: one that hangs leaves it in doubt.
const QUIET: Duration = Duration::from_secs(1);
const MONITOR_INTERVAL: Duration = Duration::from_secs(2);
const ELECTION_POLL: Duration = Duration::from_millis(50);
const ATTEMPTS: usize = 5;

type Outcome<T> = Result<T, etcd_client::Error>;

pub struct Cluster {
    members: Vec<Arc<Member>>,
    /// Calls stay with one member until it fails, so that they share a connection's reads and writes.
    current: AtomicUsize,
    pub warned_of_version: AtomicBool,
    pub failed_compactions: AtomicU64,
    pub restores: RestoreDetector,
}

impl Cluster {
    pub fn new(EtcdOptions { endpoints: urls, tls, login, .. }: &EtcdOptions) -> Result<Self, String> {
        if urls.is_empty() {
            return Err("an etcd cluster needs at least one endpoint".to_owned());
        }
        if *tls != Tls::default() {
            tls.load()?;
        }
        if let Some(login) = login {
            login.load()?;
        }
        let member = |url: &String| Ok(Arc::new(Member::new(url.clone(), Connector::new(url, tls)?, login.clone())));
        let members = urls.iter().map(member).collect::<Result<_, String>>()?;
        Ok(Self {
            members,
            current: AtomicUsize::new(0),
            warned_of_version: AtomicBool::new(false),
            failed_compactions: AtomicU64::new(0),
            restores: RestoreDetector::default(),
        })
    }

    pub fn members(&self) -> &[Arc<Member>] {
        &self.members
    }

    pub fn connections(&self) -> u64 {
        self.members.iter().map(|member| member.connector.connections.load(Relaxed)).sum()
    }

    /// Probes the quiet members that serve watches, since a watch cannot tell a quiet member from a hung one.
    pub async fn monitor(self: Arc<Self>) {
        loop {
            sleep(MONITOR_INTERVAL).await;
            for member in &self.members {
                if member.is_watched() && member.last_heard().elapsed() > QUIET {
                    drop(member.probe());
                }
            }
        }
    }

    /// Runs a call that is safe to repeat.
    pub async fn repeatable<'a, T, F>(&'a self, call: impl Fn(&'a Arc<Member>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Outcome<T>>,
    {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let mut member = self.current();
            if !member.is_trusted() {
                member = Box::pin(self.choose(None)).await?;
            }
            let mut answer = pin!(call(member));
            let outcome = match timeout(PATIENCE, &mut answer).await {
                Ok(outcome) => member.observe(outcome),
                Err(_) => Box::pin(self.hedge(member, answer, &call)).await,
            };
            match outcome {
                Err(Failure::NotSent(_) | Failure::Unknown(_)) if attempts < ATTEMPTS => {}
                outcome => return outcome.map_err(Failure::of_read),
            }
        }
    }

    /// Runs a call that must not be applied twice.
    pub async fn once<'a, T, F>(&'a self, call: impl Fn(&'a Arc<Member>) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Outcome<T>>,
    {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let member = self.writable().await.map_err(Failure::Final)?;
            let mut answer = pin!(call(member));
            let outcome = match timeout(PATIENCE, &mut answer).await {
                Ok(outcome) => member.observe(outcome),
                Err(_) => {
                    // Later writes must not follow this one to a member that may hang.
                    member.suspect();
                    Box::pin(while_alive(member, answer)).await
                }
            };
            match outcome {
                Err(Failure::NotSent(_)) if attempts < ATTEMPTS => {}
                outcome => return outcome,
            }
        }
    }

    /// The member for the next write.
    pub async fn writable(&self) -> Result<&Arc<Member>, Error> {
        let member = self.current();
        let is_fit = member.is_trusted() && member.last_heard().elapsed() <= QUIET;
        if is_fit { Ok(member) } else { Box::pin(self.choose(None)).await }
    }

    fn current(&self) -> &Arc<Member> {
        &self.members[self.current.load(Relaxed)]
    }

    /// Goes on waiting for a slow call, and races it with another member if a probe of its own is slow too.
    async fn hedge<'a, T, F>(
        &'a self,
        member: &'a Arc<Member>,
        answer: impl Future<Output = Outcome<T>>,
        call: &impl Fn(&'a Arc<Member>) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Outcome<T>>,
    {
        let elsewhere = async {
            while timeout(PATIENCE, member.probe()).await == Ok(Health::Up) {
                sleep(PATIENCE).await;
            }
            let other = self.choose(Some(member)).await.ok()?;
            while_alive(other, call(other)).await.ok()
        };
        tokio::select! {
            outcome = while_alive(member, answer) => outcome,
            Some(value) = elsewhere => Ok(value),
        }
    }

    /// Makes the first member to pass a probe the current one. Waits out an election.
    async fn choose(&self, except: Option<&Arc<Member>>) -> Result<&Arc<Member>, Error> {
        let candidates = (0..self.members.len())
            .filter(|&index| except.is_none_or(|except| !Arc::ptr_eq(except, &self.members[index])));
        let mut verdicts: FuturesUnordered<_> = candidates.map(|index| self.verdict(index)).collect();
        let mut causes = Vec::new();
        while let Some(verdict) = verdicts.next().await {
            match verdict {
                Ok(index) => {
                    self.current.store(index, Relaxed);
                    return Ok(&self.members[index]);
                }
                Err(cause) => causes.push(cause),
            }
        }
        causes.sort();
        Err(Error::Unavailable(causes.join("; ")))
    }

    async fn verdict(&self, index: usize) -> Result<usize, String> {
        let member = &self.members[index];
        loop {
            match member.check().await {
                Health::Up => return Ok(index),
                Health::Unsure => sleep(ELECTION_POLL).await,
                Health::Down(cause) => return Err(format!("etcd at {}: {cause}", member.url)),
            }
        }
    }
}

/// Waits for a call for as long as its member is not found down.
async fn while_alive<T>(member: &Arc<Member>, answer: impl Future<Output = Outcome<T>>) -> Result<T, Failure> {
    let down = async {
        loop {
            if let Health::Down(cause) = member.probe().await {
                return cause;
            }
            sleep(PATIENCE).await;
        }
    };
    tokio::select! {
        biased;
        outcome = answer => member.observe(outcome),
        cause = down => Err(Failure::Unknown(format!("etcd at {}: {cause}", member.url))),
    }
}
