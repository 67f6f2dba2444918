//! Sends the small reads that prove a cache fresh in one transaction, when several wait at once.
//!
//! A read joins only a call that has yet to be sent, so each is as linearizable as it would be alone.

use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::cluster::Cluster;
use super::kv;
use crate::backend::{Error, Page, Read};

/// Half of what etcd allows by default, since each may have a guard.
const MAX_READS: usize = 64;

type Answer = oneshot::Sender<Result<Page, Error>>;

pub struct ReadBatcher {
    cluster: Arc<Cluster>,
    /// `None` while no task is sending.
    waiting: Mutex<Option<Vec<(Read, Answer)>>>,
}

/// Whether a read is of one key as it is now, without its value.
pub fn is_batchable(read: &Read) -> bool {
    (read.keys_only || read.limit == Some(0))
        && read.at.is_none()
        && !read.with_ttls
        && kv::bounds(&read.range).1.is_empty()
}

impl ReadBatcher {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, waiting: Mutex::default() })
    }

    pub async fn read(self: &Arc<Self>, read: Read) -> Result<Page, Error> {
        let (answer, answered) = oneshot::channel();
        let start = || {
            tokio::spawn(self.clone().send_all());
            Vec::new()
        };
        {
            let mut state = self.waiting.lock();
            let waiting = state.get_or_insert_with(start);
            // Behind a call that hangs, those who have given up would pile up.
            if waiting.len() == waiting.capacity() {
                waiting.retain(|(_, answer)| !answer.is_closed());
            }
            waiting.push((read, answer));
        }
        answered.await.unwrap_or_else(|_| Err(Error::Unavailable("the etcd client has stopped".to_owned())))
    }

    async fn send_all(self: Arc<Self>) {
        while let Some(mut waiting) = self.take_waiting() {
            let mut calls = Vec::new();
            while !waiting.is_empty() {
                let (reads, answers) = waiting.drain(waiting.len().saturating_sub(MAX_READS)..).unzip();
                calls.push(send(&self.cluster, reads, answers));
            }
            join_all(calls).await;
        }
    }

    /// Leaves out those whose callers have given up. With none left, the task is done.
    fn take_waiting(&self) -> Option<Vec<(Read, Answer)>> {
        let mut state = self.waiting.lock();
        let mut waiting = state.take()?;
        waiting.retain(|(_, answer)| !answer.is_closed());
        *state = (!waiting.is_empty()).then(Vec::new);
        state.is_some().then_some(waiting)
    }
}

/// A call to etcd is cancelled when the last of those who wait for it has given up.
async fn send(cluster: &Cluster, reads: Vec<Read>, mut answers: Vec<Answer>) {
    if reads.len() > 1 {
        match unless_abandoned(kv::read_together(cluster, &reads), &mut answers).await {
            Some(Ok(pages)) => {
                return answers.into_iter().zip(pages).for_each(|(answer, page)| drop(answer.send(page)));
            }
            // etcd refuses a whole transaction for one key that is forbidden, and any when it is full.
            Some(Err(_)) => {}
            None => return,
        }
    }
    let mut alone = Vec::with_capacity(reads.len());
    for (read, mut answer) in reads.into_iter().zip(answers) {
        alone.push(async move {
            if let Some(page) = unless_abandoned(kv::read(cluster, &read), std::slice::from_mut(&mut answer)).await {
                drop(answer.send(page));
            }
        });
    }
    join_all(alone).await;
}

async fn unless_abandoned<T>(call: impl Future<Output = T>, answers: &mut [Answer]) -> Option<T> {
    let abandoned = async {
        for answer in answers {
            answer.closed().await;
        }
    };
    tokio::select! {
        biased;
        () = abandoned => None,
        outcome = call => Some(outcome),
    }
}
