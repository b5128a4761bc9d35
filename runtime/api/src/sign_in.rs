//! How a browser gets its cookie, and is known by it.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, COOKIE, SET_COOKIE};
use http::{HeaderMap, Method};
use proctor_engine::{BrowserSession, Engine, Problem};
use proctor_store::Token;
use tokio_util::sync::CancellationToken;

use crate::convert::status;
use crate::guard::refusal;

/// The dashboard's page that reads a link's fragment, and the files that it needs.
pub(crate) const SIGN_IN: &str = "/sign-in";
pub(crate) const ASSETS: &str = "/assets/";
/// Where that page sends the fragment.
pub(crate) const SESSION: &str = "/session";
const KEY: &str = "x-proctor-key";

#[derive(Debug)]
pub(crate) struct Door {
    pub(crate) engine: Arc<Engine>,
    /// The port's own.
    pub(crate) url: String,
}

impl Door {
    /// Two supervisors on one host would otherwise sign each other out.
    fn cookie_name(&self) -> String {
        format!(
            "proctor-{}",
            self.url.rsplit(':').next().unwrap_or_default()
        )
    }

    pub(crate) async fn recognize(
        &self,
        method: &Method,
        headers: &HeaderMap,
    ) -> Result<Option<(Token, CancellationToken)>, Problem> {
        let (name, key) = (
            self.cookie_name(),
            headers.get(KEY).and_then(|key| key.to_str().ok()),
        );
        let is_enough = |cookie: &str| {
            method.is_safe() || key.is_some_and(|key| BrowserSession::cookie_for(key) == cookie)
        };
        let lines: Vec<_> = headers
            .get_all(COOKIE)
            .iter()
            .map(|line| String::from_utf8_lossy(line.as_bytes()))
            .collect();
        let mut cookies = lines
            .iter()
            .flat_map(|line| line.split(';'))
            .filter_map(|pair| pair.trim().split_once('='));
        match cookies
            .find(|(own, cookie)| *own == name && is_enough(cookie))
            .map(|(_, cookie)| cookie.to_owned())
        {
            Some(cookie) => self.engine.authenticate_browser(&cookie, &self.url).await,
            None => Ok(None),
        }
    }
}

/// Takes a link's secret, and answers with the key.
pub(crate) async fn open_session(State(door): State<Arc<Door>>, link: String) -> Response {
    match door.engine.sign_in(&link, &door.url).await {
        Ok(BrowserSession { cookie, key }) => {
            let (name, life) = (door.cookie_name(), BrowserSession::LIFE.as_secs());
            let secure = if door.url.starts_with("https") {
                "; Secure"
            } else {
                ""
            };
            let cookie =
                format!("{name}={cookie}; Path=/; Max-Age={life}; HttpOnly; SameSite=Lax{secure}");
            ([(SET_COOKIE, &*cookie), (CACHE_CONTROL, "no-store")], key).into_response()
        }
        Err(problem) => refusal(&status(problem)),
    }
}
