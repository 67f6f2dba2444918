//! What the generator asks of whatever it measures.

use crate::process::Process;
use crate::workload::Object;
use crate::{Args, Result};

/// How many calls are in flight when throughput is measured, each on a connection of its own.
pub const CLIENTS: usize = 8;
pub const MANAGER: &str = "bench";

#[derive(Clone, Copy)]
pub enum Write {
    Create,
    Replace,
    Apply,
}

/// One connection. Every read is consistent.
pub trait Client {
    /// Returns the object as it was stored.
    async fn write(&mut self, write: Write, object: &Object) -> Result<Object>;

    async fn get(&mut self, object: &Object) -> Result<Object>;

    /// Receives the objects of a namespace, or of all if it is empty, and counts them.
    async fn count(&mut self, namespace: &str) -> Result<usize>;

    async fn list(&mut self, namespace: &str, expected: usize) -> Result<()> {
        match self.count(namespace).await? {
            count if count == expected => Ok(()),
            count => Err(format!("a list held {count} objects, not {expected}").into()),
        }
    }
}

/// The client of a server that runs in front of etcd.
pub trait Frontend: Client + Sized {
    const NAME: &str;

    /// Returns once the workload's resource is served.
    async fn start(args: &Args, etcd: &Process) -> Result<Process>;

    async fn connect(server: &Process) -> Result<Self>;

    async fn connect_all(server: &Process) -> Result<Vec<Self>> {
        futures::future::try_join_all((0..CLIENTS).map(|_| Self::connect(server))).await
    }
}
