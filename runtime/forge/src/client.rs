//! Requests as GitHub asks for them: one at a time, conditional, with a pause between writes, and
//! none while a rate limit lasts.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH, LINK, LOCATION, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use octocrab::Octocrab;
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const VERSION: &str = "2022-11-28";
const PATIENCE: Duration = Duration::from_secs(30);
const BETWEEN_WRITES: Duration = Duration::from_secs(1);
/// A rate limit that lasts longer is the caller's to wait out.
const SHORT_LIMIT: Duration = Duration::from_secs(5);
/// For a secondary limit that names no time. It doubles each time.
const UNNAMED_LIMIT: Duration = Duration::from_mins(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const TRIES: u32 = 4;
const REPLY_LIMIT: usize = 32 << 20;
const CACHE_LIMIT: usize = 64 << 20;
const PAGE_LIMIT: usize = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("GitHub has rejected the token")]
    Token,
    #[error("GitHub's rate limit lasts until {0:.0}")]
    Limited(Timestamp),
    /// A write may have been carried out all the same.
    #[error("cannot reach GitHub: {0}")]
    Outage(String),
    #[error("GitHub answered {status}: {message}")]
    Refused { status: u16, message: String },
    #[error("GitHub gave an answer that Proctor cannot read: {0}")]
    Unreadable(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// For one token at one server.
pub struct Client {
    pub(crate) api: String,
    octocrab: Octocrab,
    /// For addresses that must not get the token.
    pub(crate) anonymous: reqwest::Client,
    turn: Mutex<Manners>,
}

#[derive(Default)]
struct Manners {
    limited_until: Timestamp,
    unnamed_limits: u32,
    last_write: Option<Instant>,
    /// The last reply from each address that gave a tag.
    cache: HashMap<String, Reply>,
    cached_size: usize,
}

#[derive(Clone)]
pub(crate) struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
}

pub(crate) fn outage(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    let error: Box<dyn std::error::Error> = error.into();
    let innermost = std::iter::successors(Some(&*error), |error| error.source()).last();
    Error::Outage(innermost.map(ToString::to_string).unwrap_or_default())
}

impl Client {
    /// `http` must follow no redirects.
    pub fn new(api: &str, token: &SecretString, http: reqwest::Client) -> Result<Self> {
        HeaderValue::from_str(token.expose_secret()).map_err(|_| Error::Token)?;
        let builder = Octocrab::builder()
            .base_uri(api)
            .map_err(outage)?
            .personal_token(token.clone());
        let octocrab = builder.build_with_reqwest(http.clone()).map_err(outage)?;
        Ok(Self {
            api: api.into(),
            octocrab,
            anonymous: http,
            turn: Mutex::default(),
        })
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T> {
        self.call(Method::GET, url, None).await?.json()
    }

    /// Follows a list's pages, for as long as `goes_on` likes the last one.
    pub(crate) async fn pages<T: DeserializeOwned>(
        &self,
        url: String,
        goes_on: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>> {
        let (mut pages, mut next) = (Vec::new(), Some(url));
        while let Some(url) = next.filter(|_| pages.len() < PAGE_LIMIT) {
            let reply = self.call(Method::GET, &url, None).await?;
            let page = reply.json()?;
            next = reply.next_page().filter(|_| goes_on(&page));
            pages.push(page);
        }
        Ok(pages)
    }

    pub(crate) async fn all<T: DeserializeOwned>(&self, url: String) -> Result<Vec<T>> {
        Ok(self
            .pages::<Vec<T>>(url, |_| true)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// It follows a repository that has moved. A redirect to a download is returned.
    pub(crate) async fn call(
        &self,
        method: Method,
        url: &str,
        body: Option<&Value>,
    ) -> Result<Reply> {
        let (mut manners, mut url, mut tries) = (self.turn.lock().await, url.to_owned(), 0);
        loop {
            manners.wait(&method).await?;
            let cached = manners
                .cache
                .get(&url)
                .filter(|_| method.is_safe())
                .cloned();
            let sent = timeout(PATIENCE, self.send(&method, &url, body, cached.as_ref()))
                .await
                .map_err(outage)
                .flatten();
            tries += 1;
            let error = match sent {
                Ok(reply) if manners.notice_limit(&reply) => Error::Limited(manners.limited_until),
                Ok(reply) => match reply.status.as_u16() {
                    304 => return cached.ok_or(Error::Unreadable("304, unasked".into())),
                    200..=299 | 302 => {
                        return Ok(manners.remember(method.is_safe().then_some(url), reply));
                    }
                    301 | 307 if tries < TRIES => {
                        url = reply.location()?.into();
                        continue;
                    }
                    401 => return Err(Error::Token),
                    500.. => Error::Outage(reply.status.to_string()),
                    status => {
                        return Err(Error::Refused {
                            status,
                            message: reply.complaint(),
                        });
                    }
                },
                Err(error) => error,
            };
            let is_harmless = method != Method::POST || matches!(error, Error::Limited(_));
            if tries >= TRIES || !is_harmless {
                return Err(error);
            }
            sleep(FIRST_RETRY * 2_u32.pow(tries - 1)).await;
        }
    }

    async fn send(
        &self,
        method: &Method,
        url: &str,
        body: Option<&Value>,
        cached: Option<&Reply>,
    ) -> Result<Reply> {
        let mut head = http::Request::builder()
            .method(method)
            .uri(url)
            .header(ACCEPT, "application/vnd.github+json")
            .header("x-github-api-version", VERSION);
        if let Some(tag) = cached.and_then(|reply| reply.headers.get(ETAG)) {
            head = head.header(IF_NONE_MATCH, tag);
        }
        let request = self.octocrab.build_request(head, body).map_err(outage)?;
        let (head, body) = self
            .octocrab
            .execute(request)
            .await
            .map_err(outage)?
            .into_parts();
        let body = Limited::new(body, REPLY_LIMIT)
            .collect()
            .await
            .map_err(outage)?
            .to_bytes();
        Ok(Reply {
            status: head.status,
            headers: head.headers,
            body,
        })
    }
}

impl Manners {
    async fn wait(&mut self, method: &Method) -> Result<()> {
        match Duration::try_from(self.limited_until.duration_since(Timestamp::now())) {
            Ok(left) if left > SHORT_LIMIT => return Err(Error::Limited(self.limited_until)),
            Ok(left) => sleep(left).await,
            Err(_) => {}
        }
        if !method.is_safe() {
            if let Some(last) = self.last_write {
                sleep_until(last + BETWEEN_WRITES).await;
            }
            self.last_write = Some(Instant::now());
        }
        Ok(())
    }

    /// Returns whether the request was refused for a limit. The last one that is allowed starts the wait too.
    fn notice_limit(&mut self, reply: &Reply) -> bool {
        let number = |name: &str| reply.header(name)?.parse::<u32>().ok();
        let (now, is_refused) = (Timestamp::now(), matches!(reply.status.as_u16(), 403 | 429));
        let reset =
            number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
        self.limited_until = match (number(RETRY_AFTER.as_str()), reset) {
            (Some(seconds), _) => now + Duration::from_secs(seconds.into()),
            (None, Some(second)) => {
                Timestamp::UNIX_EPOCH + Duration::from_secs(u64::from(second) + 1)
            }
            _ if reply.status == 429
                || (is_refused && reply.complaint().contains("rate limit")) =>
            {
                self.unnamed_limits += 1;
                now + UNNAMED_LIMIT * 2_u32.pow(self.unnamed_limits.min(7) - 1)
            }
            _ => {
                self.unnamed_limits = 0;
                return false;
            }
        };
        is_refused
    }

    fn remember(&mut self, url: Option<String>, reply: Reply) -> Reply {
        if let Some(url) = url.filter(|_| reply.headers.contains_key(ETAG)) {
            if self.cached_size > CACHE_LIMIT {
                (self.cache, self.cached_size) = Default::default();
            }
            self.cached_size += reply.body.len();
            self.cached_size -= self
                .cache
                .insert(url, reply.clone())
                .map_or(0, |old| old.body.len());
        }
        reply
    }
}

impl Reply {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|error| Error::Unreadable(error.to_string()))
    }

    pub(crate) fn location(&self) -> Result<&str> {
        self.header(LOCATION.as_str())
            .ok_or(Error::Unreadable("no location".into()))
    }

    fn next_page(&self) -> Option<String> {
        let link = self
            .header(LINK.as_str())?
            .split('<')
            .find(|link| link.contains("rel=\"next\""))?;
        Some(link.split_once('>')?.0.into())
    }

    fn complaint(&self) -> String {
        let body: Value = self.json().unwrap_or_default();
        let details = body["errors"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|error| error.get("message").unwrap_or(error));
        let parts = [&body["message"]]
            .into_iter()
            .chain(details)
            .filter_map(Value::as_str);
        format!("{:.500}", Vec::from_iter(parts).join(": "))
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client")
            .field("api", &self.api)
            .finish_non_exhaustive()
    }
}
