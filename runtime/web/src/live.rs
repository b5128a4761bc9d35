//! Tells a page that something has changed, and nothing more.

use std::convert::Infallible;

use axum::extract::Query;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Sse};
use futures_util::{StreamExt, stream};
use proctor_kernel::TaskId;
use serde::Deserialize;

use crate::failure::Result;
use crate::visit::Visit;

#[derive(Deserialize)]
pub(crate) struct Interest {
    /// The task whose lines count as changes too.
    transcript: Option<TaskId>,
}

/// The first event comes at once, for whatever happened while the page was not listening.
pub(crate) async fn changes(
    visit: Visit,
    Query(interest): Query<Interest>,
) -> Result<impl IntoResponse> {
    let task = match interest.transcript {
        Some(id) => visit.engine.overview(id).await?.task,
        None => None,
    };
    let changes = stream::iter([()]).chain(visit.engine.changes(task.as_ref())?);
    Ok(
        Sse::new(changes.map(|()| Ok::<_, Infallible>(Event::default().data("changed"))))
            .keep_alive(KeepAlive::default()),
    )
}
