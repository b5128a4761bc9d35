//! The one thread that writes to SQLite. Whatever is waiting goes into one transaction, so many
//! writes share a sync.

use std::sync::mpsc;

use proctor_kernel::Decision;
use rusqlite::{Connection, params};
use tokio::sync::oneshot;

use crate::{Error, Result};

/// The version of the JSON in which an event is stored.
const EVENT_VERSION: u32 = 1;

type Write = (Decision, oneshot::Sender<Result<()>>);

#[derive(Debug, Clone)]
pub(crate) struct Writer(mpsc::Sender<Write>);

impl Writer {
    pub(crate) fn start(mut connection: Connection) -> Self {
        let (writes, queue) = mpsc::channel::<Write>();
        std::thread::spawn(move || {
            while let Ok(first) = queue.recv() {
                let (decisions, replies): (Vec<_>, Vec<_>) =
                    [first].into_iter().chain(queue.try_iter()).unzip();
                let result = commit(&mut connection, &decisions);
                for reply in replies {
                    let _ = reply.send(result.clone());
                }
            }
        });
        Self(writes)
    }

    pub(crate) async fn write(&self, decision: &Decision) -> Result<()> {
        let (reply, result) = oneshot::channel();
        // If the thread is gone, so is `reply`, and that is reported below.
        let _ = self.0.send((decision.clone(), reply));
        result.await.map_err(Error::from_any)?
    }
}

fn commit(connection: &mut Connection, decisions: &[Decision]) -> Result<()> {
    let transaction = connection.transaction()?;
    for Decision {
        task, events, at, ..
    } in decisions
    {
        let mut index = transaction.prepare_cached(
            "INSERT INTO tasks (id, repository, state) VALUES (?, ?, ?)
             ON CONFLICT (id) DO UPDATE SET state = excluded.state WHERE state != excluded.state",
        )?;
        index.execute(params![
            task.id.0,
            task.spec.repository.to_string_lossy(),
            task.phase.state()
        ])?;
        let mut append = transaction
            .prepare_cached("INSERT INTO events (task, at, version, event) VALUES (?, ?, ?, ?)")?;
        for event in events {
            let event = serde_json::to_string(event).map_err(Error::from_any)?;
            append.execute(params![task.id.0, at.to_string(), EVENT_VERSION, event])?;
        }
    }
    Ok(transaction.commit()?)
}
