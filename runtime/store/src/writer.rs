//! The one thread that writes to SQLite. Whatever is waiting goes into one transaction, so many
//! writes share a sync. Each sees what the ones before it did, and is undone alone if it fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use rusqlite::Connection;
use tokio::sync::{oneshot, watch};

use crate::{Error, Result, Tables};

/// Does its work, if the transaction has begun, and returns how to answer once that has ended.
type Write = Box<dyn FnOnce(Result<&Connection>) -> Answer + Send>;
type Answer = Box<dyn FnOnce(Result<()>)>;

#[derive(Debug, Clone)]
pub(crate) struct Writer {
    queue: mpsc::Sender<Write>,
    pub(crate) commits: watch::Receiver<()>,
}

impl Writer {
    pub(crate) fn start(connection: Connection) -> Self {
        let ((queue, waiting), (committed, commits)) =
            (mpsc::channel::<Write>(), watch::channel(()));
        std::thread::spawn(move || {
            while let Ok(first) = waiting.recv() {
                let batch: Vec<_> = [first].into_iter().chain(waiting.try_iter()).collect();
                let begun = run(&connection, "BEGIN IMMEDIATE");
                let answers: Vec<_> = batch
                    .into_iter()
                    .map(|write| write(begun.clone().map(|()| &connection)))
                    .collect();
                let ended = begun.and_then(|()| run(&connection, "COMMIT"));
                if ended.is_err() {
                    let _ = run(&connection, "ROLLBACK");
                }
                answers.into_iter().for_each(|answer| answer(ended.clone()));
                committed.send_replace(());
            }
        });
        Self { queue, commits }
    }

    /// Returns once the write is on disk.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(Tables<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        // If the thread is gone, so is `reply`, and that is reported below.
        let _ = self.queue.send(Box::new(move |connection| {
            let result = connection.and_then(|connection| all_or_nothing(connection, write));
            Box::new(move |ended| drop(reply.send(result.and_then(|value| ended.map(|()| value)))))
        }));
        result.await.map_err(Error::from_any)?
    }
}

fn all_or_nothing<T>(
    connection: &Connection,
    write: impl FnOnce(Tables<'_>) -> Result<T>,
) -> Result<T> {
    // A full disk rolls the whole transaction back, and a savepoint would then begin another.
    if connection.is_autocommit() {
        return Err(Error::from_any("an earlier write has failed"));
    }
    run(connection, "SAVEPOINT write")?;
    let result = catch_unwind(AssertUnwindSafe(|| write(Tables(connection))))
        .unwrap_or_else(|_| Err(Error::from_any("Proctor itself failed")));
    let undone = if result.is_err() {
        run(connection, "ROLLBACK TO write")
    } else {
        Ok(())
    };
    let released = undone.and_then(|()| run(connection, "RELEASE write"));
    result.and_then(|value| released.map(|()| value))
}

fn run(connection: &Connection, sql: &str) -> Result<()> {
    Tables(connection).execute(sql, []).map(drop)
}
