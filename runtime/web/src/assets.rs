//! The style sheets and scripts, which are part of the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "base.css",
    "board.css",
    "task.css",
    "icon.svg",
    "app.js",
    "drag.js",
    "forms.js",
    "live.js",
    "morph.js",
    "sign-in.js",
    "theme.js"
];

/// It changes with the files, so a browser may keep them for good.
pub(crate) fn url(name: &str) -> String {
    static VERSION: LazyLock<u64> = LazyLock::new(|| {
        let mut digest = DefaultHasher::new();
        FILES.hash(&mut digest);
        digest.finish()
    });
    format!("/assets/{:x}/{name}", *VERSION)
}

pub(crate) async fn serve(
    Path((_, name)): Path<(String, String)>,
) -> Result<impl IntoResponse, StatusCode> {
    let (_, text) = FILES
        .iter()
        .find(|(own, _)| *own == name)
        .ok_or(StatusCode::NOT_FOUND)?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok((
        [
            (CONTENT_TYPE, kind),
            (CACHE_CONTROL, "max-age=31536000, immutable"),
        ],
        *text,
    ))
}
