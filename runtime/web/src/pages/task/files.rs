//! A task's artifacts, pasted pictures among them.

use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::IntoResponse;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use proctor_kernel::TaskId;
use serde::Deserialize;

use crate::actions::Done;
use crate::failure::Result;
use crate::visit::Visit;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(Deserialize)]
pub(crate) struct Version {
    version: Option<u32>,
}

pub(crate) fn url(task: TaskId, name: &str, version: u32) -> String {
    format!(
        "/tasks/{task}/files/{}?version={version}",
        utf8_percent_encode(name, ESCAPED)
    )
}

/// Its type was told from its bytes. SVG and HTML count as plain text.
pub(crate) async fn download(
    visit: Visit,
    Path((id, name)): Path<(TaskId, String)>,
    Query(Version { version }): Query<Version>,
) -> Result<impl IntoResponse> {
    let artifact = visit
        .engine
        .artifact(&visit.user, id, name, version)
        .await?;
    let (kind, disposition) = match &*artifact.media_type {
        "text/plain" => ("text/plain; charset=utf-8".into(), "inline"),
        kind if kind.starts_with("image/") => (artifact.media_type, "inline"),
        _ => (artifact.media_type, "attachment"),
    };
    let precautions = [
        (CONTENT_DISPOSITION, disposition),
        (CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
    ];
    Ok(([(CONTENT_TYPE, kind)], precautions, artifact.content))
}

pub(crate) async fn upload(
    visit: Visit,
    Path((id, name)): Path<(TaskId, String)>,
    content: Bytes,
) -> Result<Done> {
    visit
        .engine
        .put_artifact(&visit.user, id, name, content.into())
        .await?;
    Ok(Done {
        said: "Attached".into(),
        go: None,
    })
}
