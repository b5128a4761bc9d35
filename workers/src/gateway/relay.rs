//! Takes one request from the worker to its provider, and the reply back.

use std::error::Error;
use std::sync::Arc;

use bstr::ByteSlice;
use bytes::{Bytes, BytesMut};
use futures_util::{Stream, TryStreamExt};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use serde_json::{Map, Value, json};

use super::meter::Tab;
use super::policy::{self, Api};
use super::{Account, Gateway, Notice};

pub(super) const CONNECTION_LIMIT: usize = 64;
/// Above what either provider accepts.
const REQUEST_LIMIT: usize = 64 << 20;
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

type Response = http::Response<UnsyncBoxBody<Bytes, reqwest::Error>>;

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("the key is not this attempt's token")]
    Token,
    #[error("{0} is not a model endpoint that this attempt has a key for")]
    Endpoint(String),
    #[error("the request is larger than {} MiB", REQUEST_LIMIT >> 20)]
    TooLarge,
    #[error("the request is not a JSON object: {0}")]
    Malformed(String),
    #[error("{0} would reach the network, which workers may not")]
    Hosted(String),
    #[error("the task's budget is spent")]
    Budget,
    #[error("cannot reach the provider: {0}")]
    Unreachable(String),
}

impl Gateway {
    pub(super) async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response {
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

    #[tracing::instrument(name = "model_call", skip_all)]
    async fn relay(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        if !self.has_token(&head.headers) {
            return Err(Refusal::Token);
        }
        let path = head.uri.path();
        let api = Api::at(path).filter(|_| head.method == Method::POST);
        let route = api.and_then(|api| Some((api, self.accounts.get(api.provider())?)));
        let (api, account) =
            route.ok_or_else(|| Refusal::Endpoint(format!("{} {path}", head.method)))?;
        let (model, body) = vet(api, body).await?;

        let client = self
            .accounts
            .client()
            .await
            .map_err(|error| Refusal::unreachable(&*error))?;
        let mut tab = self
            .meter
            .open(account.provider, &model, body.len())
            .ok_or(Refusal::Budget)?;
        if api == Api::CountTokens {
            tab.waive();
        }
        let request = account
            .post(client, path, head.uri.query())
            .headers(select(&head.headers, REQUEST_HEADERS));
        let reply = request
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)
            .send()
            .await;
        if reply
            .as_ref()
            .map_or_else(reqwest::Error::is_connect, |reply| {
                !reply.status().is_success()
            })
        {
            tab.waive();
        }
        let reply = reply.map_err(|error| Refusal::unreachable(&error.without_url()))?;

        let (status, headers) = (reply.status(), select(reply.headers(), REPLY_HEADERS));
        let is_stream = headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let mut response = if is_stream && status.is_success() {
            let lines = self.clone().stream(api, reply, tab);
            Response::new(StreamBody::new(lines.map_ok(Frame::data)).boxed_unsync())
        } else {
            let body = reply
                .bytes()
                .await
                .map_err(|error| Refusal::unreachable(&error.without_url()))?;
            tab.observe(&body);
            tab.finish();
            self.notice_rejection(account, status, &body);
            whole(account.redact(body))
        };
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }

    /// Passes on each line as soon as it is whole, so that a key cannot hide across two chunks.
    fn stream(
        self: Arc<Self>,
        api: Api,
        mut reply: reqwest::Response,
        mut tab: Tab,
    ) -> impl Stream<Item = reqwest::Result<Bytes>> {
        async_stream::try_stream! {
            let account = self.accounts.get(api.provider()).expect("the call was made with it");
            let mut pending = BytesMut::new();
            while let Some(chunk) = reply.chunk().await? {
                pending.extend_from_slice(&chunk);
                if let Some(newline) = chunk.rfind_byte(b'\n') {
                    let lines = pending.split_to(pending.len() - chunk.len() + newline + 1).freeze();
                    tab.observe_stream(&lines);
                    yield account.redact(lines);
                }
            }
            tab.observe_stream(&pending);
            tab.finish();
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
            StatusCode::BAD_REQUEST if body.contains_str("credit balance is too low") => {
                "is out of credit"
            }
            StatusCode::TOO_MANY_REQUESTS if body.contains_str("insufficient_quota") => {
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

/// Returns the model and the body to send. That is written from what was checked, so the provider
/// cannot read the worker's bytes in some other way, as it might a duplicated field.
async fn vet(api: Api, body: Incoming) -> Result<(String, String), Refusal> {
    let body = Limited::new(body, REQUEST_LIMIT)
        .collect()
        .await
        .map_err(|error| {
            if error.is::<LengthLimitError>() {
                Refusal::TooLarge
            } else {
                Refusal::Malformed(error.to_string())
            }
        })?;
    let request: Map<_, _> = serde_json::from_slice(&body.to_bytes())
        .map_err(|error| Refusal::Malformed(error.to_string()))?;
    if let Some(feature) = policy::hosted_feature(&request) {
        return Err(Refusal::Hosted(feature));
    }
    let mut request = Value::Object(request);
    if api == Api::ChatCompletions && request["stream"] == true {
        // A chat stream carries usage only when asked.
        let mut options = request["stream_options"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        options.insert("include_usage".into(), true.into());
        request["stream_options"] = options.into();
    }
    Ok((crate::text(&request["model"]), request.to_string()))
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

fn whole(body: Bytes) -> Response {
    Response::new(
        Full::new(body)
            .map_err(|never| match never {})
            .boxed_unsync(),
    )
}

impl Refusal {
    fn unreachable(error: &(dyn Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |&error| error.source()).last();
        Self::Unreachable(cause.unwrap_or(error).to_string())
    }

    /// In a shape that both providers' clients read. The one for the budget is the only reply that
    /// stops Claude Code and Codex at once; others make them retry.
    fn response(&self) -> Response {
        let (status, kind) = match self {
            Self::Token => (StatusCode::UNAUTHORIZED, "authentication_error"),
            Self::Endpoint(_) => (StatusCode::NOT_FOUND, "not_found_error"),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "request_too_large"),
            Self::Malformed(_) | Self::Hosted(_) => {
                (StatusCode::BAD_REQUEST, "invalid_request_error")
            }
            Self::Budget => (StatusCode::TOO_MANY_REQUESTS, "insufficient_quota"),
            Self::Unreachable(_) => (StatusCode::BAD_GATEWAY, "api_error"),
        };
        let error = json!({"type": "error", "error": {"type": kind, "code": kind, "message": format!("Proctor: {self}")}});
        let mut response = whole(error.to_string().into());
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        headers.insert(
            "x-should-retry",
            HeaderValue::from_static(if status.is_server_error() {
                "true"
            } else {
                "false"
            }),
        );
        response
    }
}
