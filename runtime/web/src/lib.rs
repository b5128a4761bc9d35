//! The dashboard: pages rendered from the engine's answers, and forms that call it.
//!
//! A page is a function of the stored state. To stay live, the browser asks for it again after each
//! change and patches in what differs, so a tab that missed something is right after its next look.
//! It must be served behind a guard that puts the caller's token among the request's extensions.

mod actions;
mod assets;
mod failure;
mod highlight;
mod layout;
mod live;
mod markdown;
mod pages;
mod parts;
mod patch;
mod visit;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::HeaderValue;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::{get, post};
pub use pages::sign_in::forwarding_page;
use proctor_engine::Engine;

/// Above the largest artifact, so that it is the engine that says what the limit is.
const BODY_LIMIT: usize = 32 << 20;

/// Whatever gets into a page, no script runs but ours, and nothing is loaded from or sent to another site.
const PRECAUTIONS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub fn router(engine: Arc<Engine>) -> Router {
    use pages::task;
    Router::new()
        .route("/", get(pages::board::show))
        .route("/spend", get(pages::spend::show))
        .route("/nodes", get(pages::nodes::show))
        .route("/queue", get(pages::queue::show))
        .route("/knowledge", get(pages::knowledge::show))
        .route("/knowledge/{id}", post(actions::judge_knowledge))
        .route("/deleted", get(pages::deleted::show))
        .route("/sign-in", get(pages::sign_in::show))
        .route("/sign-out", post(actions::sign_out))
        .route("/live", get(live::changes))
        .route("/new", get(pages::editor::new).post(pages::editor::create))
        .route("/questions/{seq}", post(actions::settle))
        .route(
            "/tasks/{id}",
            get(task::overview::show).post(actions::on_task),
        )
        .route(
            "/tasks/{id}/edit",
            get(pages::editor::edit).post(pages::editor::save),
        )
        .route("/tasks/{id}/transcript", get(task::transcript::show))
        .route("/tasks/{id}/diff", get(task::diff::show))
        .route("/tasks/{id}/tests", get(task::evidence::show))
        .route("/tasks/{id}/history", get(task::messages::show))
        .route(
            "/tasks/{id}/files/{name}",
            get(task::files::download).post(task::files::upload),
        )
        .route("/assets/{version}/{name}", get(assets::serve))
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .layer(map_response(take_precautions))
        .with_state(engine)
}

async fn take_precautions(mut response: Response) -> Response {
    for (name, value) in PRECAUTIONS {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}
