//! A problem as a page. A form's script shows the same words in place.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use proctor_engine::{Problem, ProblemKind};

use crate::layout;

pub(crate) type Result<T = Markup> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure(Problem);

impl<T: Into<Problem>> From<T> for Failure {
    fn from(problem: T) -> Self {
        Self(problem.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Problem {
            kind,
            message,
            hint,
        } = self.0;
        let (status, title) = match kind {
            ProblemKind::Invalid | ProblemKind::Refused => {
                (StatusCode::BAD_REQUEST, "That cannot be done")
            }
            ProblemKind::NotFound => (StatusCode::NOT_FOUND, "Not found"),
            ProblemKind::Forbidden => (StatusCode::FORBIDDEN, "Not allowed"),
            ProblemKind::Conflict => (StatusCode::CONFLICT, "It has changed"),
            ProblemKind::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "Something failed"),
        };
        let page = layout::notice(
            title,
            html! {
                p #problem { (message) @if let Some(hint) = hint { "\n" (hint) } }
                a.button href="/" { "Back to the board" }
            },
        );
        (status, page).into_response()
    }
}
