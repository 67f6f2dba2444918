//! Runs reads of the file, and has it reopened after a failure.

use std::sync::{Arc, mpsc};

use redb::ReadTransaction;
use tokio::sync::oneshot;

use super::file::DataFile;
use super::format::Fault;
use super::writer::Command;
use crate::backend::Error;

/// A failed write makes reads fail too, until the file is reopened.
const READ_ATTEMPTS: usize = 3;

/// Reads the file off the async threads.
#[derive(Clone)]
pub struct Reader {
    pub file: Arc<DataFile>,
    pub commands: mpsc::Sender<Command>,
}

impl Reader {
    pub async fn view<T: Send + 'static>(
        &self,
        view: impl Fn(&ReadTransaction) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        self.attempt(move |file| file.view(&view)).await
    }

    pub async fn attempt<T: Send + 'static>(
        &self,
        mut read: impl Fn(&Arc<DataFile>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        let mut attempts = 0;
        loop {
            let (file, reopenings) = (self.file.clone(), self.file.reopenings());
            let task = tokio::task::spawn_blocking(move || (read(&file), read));
            let outcome;
            (outcome, read) = task.await.map_err(|error| Error::Unavailable(self.file.describe(error)))?;
            attempts += 1;
            match outcome {
                Ok(value) => return Ok(value),
                Err(Fault::Storage(redb::Error::Io(_) | redb::Error::PreviousIo)) if attempts < READ_ATTEMPTS => {}
                Err(fault) => return Err(self.file.classify(fault, Error::Unavailable)),
            }
            let (waiter, reopened) = oneshot::channel();
            let _ = self.commands.send(Command::Reopen(reopenings, waiter));
            let _ = reopened.await;
        }
    }
}
