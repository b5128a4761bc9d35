//! Takes one request from the worker to its provider, and the reply back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, TryStreamExt};
use http::{HeaderMap, Method, StatusCode, header};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};

use super::meter::Tab;
use super::policy::Api;
use super::refusal::{Refusal, Response, whole};
use super::request::Request;
use super::{Account, Gateway, Notice, Provider, pause};

/// How long a call is held for a rate limit. Clients give up on a call after some minutes.
const HOLD_LIMIT: Duration = Duration::from_secs(90);
const SPANS_LIMIT: usize = 4 << 20;
/// How the names of the headers that pass begin. The rest could pick another account or encoding.
const REQUEST_HEADERS: &[&str] = &[
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "user-agent",
    "x-app",
    "originator",
    "session",
    "x-codex-",
    "x-openai-",
];
const REPLY_HEADERS: &[&str] = &[
    "content-type",
    "retry-after",
    "x-should-retry",
    "request-id",
    "x-request-id",
    "anthropic-ratelimit-",
    "x-ratelimit-",
    "x-codex-",
];

impl Gateway {
    pub(super) async fn answer(self: Arc<Self>, request: http::Request<Incoming>) -> Response {
        self.clone().relay(request).await.unwrap_or_else(|refusal| {
            if matches!(
                refusal,
                Refusal::Hosted(_) | Refusal::Unreachable(_) | Refusal::TooLarge
            ) {
                (self.meter.notify)(Notice::Failed(refusal.to_string()));
            }
            refusal.response()
        })
    }

    async fn relay(self: Arc<Self>, request: http::Request<Incoming>) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        // They buy nothing, and nobody but this attempt can reach its gateway.
        if head.uri.path() == super::TRACES_PATH {
            let spans = Limited::new(body, SPANS_LIMIT)
                .collect()
                .await
                .map_err(|error| Refusal::Malformed(error.to_string()))?;
            (self.meter.notify)(Notice::Spans(spans.to_bytes()));
            return Ok(whole(Bytes::new()));
        }
        if !self.has_token(&head.headers) {
            return Err(Refusal::Token);
        }
        let path = head.uri.path();
        let api = Api::at(path).filter(|_| head.method == Method::POST);
        let route = api.and_then(|api| Some((api, self.accounts.get(api.provider())?)));
        let (api, account) =
            route.ok_or_else(|| Refusal::Endpoint(format!("{} {path}", head.method)))?;
        let mut request = Request::read(api, body).await?;
        let client = self
            .accounts
            .client()
            .await
            .map_err(|error| Refusal::unreachable(&*error))?;
        let (arrived, mut tries) = (Instant::now(), 0);
        loop {
            self.meter.pulse.beat();
            self.sit_out_pause(account, arrived).await?;
            let tab = self.open_tab(&request).await?;
            let call = account
                .post(client, path, head.uri.query())
                .headers(select(&head.headers, REQUEST_HEADERS))
                .header(header::CONTENT_TYPE, "application/json")
                .body(request.limited_to(tab.as_ref().map_or(0, Tab::output)));
            let exchange = self.clone().exchange(api.provider(), call, tab, tries);
            let response = if request.is_streamed() {
                exchange.await?
            } else {
                // It is billed whether or not the worker waits for it, and only its end says how much.
                let detached = self
                    .unstreamed
                    .spawn(self.abandon.clone().run_until_cancelled_owned(exchange));
                detached
                    .await
                    .ok()
                    .flatten()
                    .ok_or(Refusal::Unreachable("the call was abandoned".into()))??
            };
            if let Some(response) = response {
                return Ok(response);
            }
            tries += 1;
        }
    }

    /// Counting tokens is free.
    async fn open_tab(&self, request: &Request) -> Result<Option<Tab>, Refusal> {
        if request.api == Api::CountTokens {
            return Ok(None);
        }
        let tab = self.meter.open(request).await;
        tab.map(Some).map_err(|budget| {
            (self.meter.notify)(Notice::Exhausted(budget));
            Refusal::Budget
        })
    }

    async fn sit_out_pause(&self, account: &Account, arrived: Instant) -> Result<(), Refusal> {
        while let Some(length) = self.pauses.remaining(account.id()) {
            let is_held = arrived.elapsed() + length <= HOLD_LIMIT;
            (self.meter.notify)(Notice::RateLimited {
                account: account.to_string(),
                length,
                is_held,
            });
            if !is_held {
                return Err(Refusal::Paused);
            }
            let _clock_stopped = self.meter.pulse.hold();
            tokio::time::sleep(length).await;
        }
        Ok(())
    }

    /// Returns `None` if the reply is a rate limit, and the call is to be sent again.
    async fn exchange(
        self: Arc<Self>,
        provider: Provider,
        call: reqwest::RequestBuilder,
        tab: Option<Tab>,
        tries: u32,
    ) -> Result<Option<Response>, Refusal> {
        let (account, sent) = (
            self.accounts
                .get(provider)
                .expect("the call is made with it"),
            call.send().await,
        );
        let is_billed = sent.as_ref().map_or_else(
            |error| !error.is_connect(),
            |reply| reply.status().is_success(),
        );
        let tab = if is_billed {
            tab
        } else {
            let error = sent
                .as_ref()
                .map_or("unreachable".into(), |reply| reply.status().as_str().into());
            tab.map(|tab| tab.waive(error)).and(None)
        };
        let reply = sent.map_err(|error| Refusal::unreachable(&error.without_url()))?;
        let (status, headers) = (reply.status(), select(reply.headers(), REPLY_HEADERS));
        let is_stream = headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let mut response = match tab {
            Some(tab) if is_stream => {
                let lines = self.clone().stream(account.provider, reply, tab);
                Response::new(StreamBody::new(lines.map_ok(Frame::data)).boxed_unsync())
            }
            tab => {
                let body = reply
                    .bytes()
                    .await
                    .map_err(|error| Refusal::unreachable(&error.without_url()))?;
                if let Some(mut tab) = tab {
                    tab.observe(&body);
                    tab.finish();
                }
                if let Some(length) = pause::called_for(status, &headers, &body, tries) {
                    self.pauses.pause(account.id(), length);
                    return Ok(None);
                }
                self.meter.pulse.beat();
                self.notice_rejection(account, status, &body);
                whole(account.redact(body))
            }
        };
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(Some(response))
    }

    /// Passes on each line as soon as it is whole, so that a key cannot hide across two chunks.
    fn stream(
        self: Arc<Self>,
        provider: Provider,
        mut reply: reqwest::Response,
        mut tab: Tab,
    ) -> impl Stream<Item = reqwest::Result<Bytes>> {
        async_stream::try_stream! {
            let account = self.accounts.get(provider).expect("the call was made with it");
            let mut pending = BytesMut::new();
            while let Some(chunk) = reply.chunk().await? {
                self.meter.pulse.beat();
                pending.extend_from_slice(&chunk);
                if let Some(newline) = chunk.rfind_byte(b'\n') {
                    let lines = pending.split_to(pending.len() - chunk.len() + newline + 1).freeze();
                    tab.observe_stream(&lines);
                    yield account.redact(lines);
                }
            }
            tab.observe_stream(&pending);
            tab.close_stream();
            yield account.redact(pending.freeze());
        }
    }

    fn has_token(&self, headers: &HeaderMap) -> bool {
        let presented = ["x-api-key", "authorization"]
            .into_iter()
            .filter_map(|name| headers.get(name)?.to_str().ok());
        presented
            .map(|value| value.trim_start_matches("Bearer "))
            .any(|token| token == self.token)
    }

    /// The provider's own words stay out of the notice, since they may quote part of the key.
    fn notice_rejection(&self, account: &Account, status: StatusCode, body: &[u8]) {
        let problem = match status {
            StatusCode::UNAUTHORIZED => "was rejected",
            StatusCode::PAYMENT_REQUIRED => "is out of credit",
            StatusCode::BAD_REQUEST | StatusCode::TOO_MANY_REQUESTS
                if super::pause::is_out_of_credit(body) =>
            {
                "is out of credit"
            }
            _ => return,
        };
        (self.meter.notify)(Notice::KeyRejected(format!(
            "{account} {problem} (HTTP {})",
            status.as_u16()
        )));
    }
}

fn select(headers: &HeaderMap, prefixes: &[&str]) -> HeaderMap {
    let passing = headers.iter().filter(|(name, _)| {
        prefixes
            .iter()
            .any(|prefix| name.as_str().starts_with(prefix))
    });
    passing
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
