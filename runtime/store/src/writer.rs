//! The one thread that writes to SQLite. Whatever is waiting goes into one transaction, so many
//! writes share a sync.

use std::sync::mpsc;

use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::{Error, Result};

type Write = Box<dyn FnOnce(&Connection) -> Result<()> + Send>;

#[derive(Debug, Clone)]
pub(crate) struct Writer(mpsc::Sender<(Write, oneshot::Sender<Result<()>>)>);

impl Writer {
    pub(crate) fn start(mut connection: Connection) -> Self {
        let (this, queue) = mpsc::channel();
        let this = Self(this);
        std::thread::spawn(move || {
            while let Ok(first) = queue.recv() {
                let (writes, replies): (Vec<_>, Vec<_>) =
                    [first].into_iter().chain(queue.try_iter()).unzip();
                let result = commit(&mut connection, writes);
                for reply in replies {
                    let _ = reply.send(result.clone());
                }
            }
        });
        this
    }

    /// Returns once the write is on disk.
    pub(crate) async fn write(
        &self,
        write: impl FnOnce(&Connection) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (reply, result) = oneshot::channel();
        // If the thread is gone, so is `reply`, and that is reported below.
        let _ = self.0.send((Box::new(write), reply));
        result.await.map_err(Error::from_any)?
    }
}

fn commit(connection: &mut Connection, writes: Vec<Write>) -> Result<()> {
    let transaction = connection.transaction()?;
    writes
        .into_iter()
        .try_for_each(|write| write(&transaction))?;
    Ok(transaction.commit()?)
}
