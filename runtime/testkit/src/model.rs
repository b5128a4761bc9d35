//! A model provider on loopback that speaks Anthropic's and OpenAI's protocols from a script, and
//! keeps its own bill.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Response;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::World;
use crate::protocols::{Counts, chat, messages, responses};

/// The real key, which no worker may see.
pub const KEY: &str = "sk-real-0123456789abcdef";
const USUAL: Counts = Counts {
    input: 1000,
    cache_read: 20_000,
    output: 300,
};
/// The most that a greedy reply generates, if it may.
const GREED: u64 = 20_000;

#[derive(Debug, Clone)]
pub enum Reply {
    Text(&'static str),
    /// A call of the agent's own shell tool.
    Shell(String),
    /// A call of any other of its tools. One over MCP is named `mcp__SERVER__TOOL`.
    Tool(&'static str, Value),
    /// An error that quotes the key.
    Error(u16),
    /// The request does not fit the model.
    TooLong,
    /// A stream that never gets to its end.
    Stalled,
    /// A stream that closes in good order before its end.
    Broken,
    /// A rate limit that lifts after this many seconds.
    RateLimited(u32),
    /// A slow reply that is as long as the request allows, to a prompt that is billed by its size.
    Greedy,
}

#[derive(Debug, Clone)]
pub struct Seen {
    pub uri: String,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Debug, Default)]
struct Books {
    script: VecDeque<Reply>,
    /// Each for the requests that hold all of its words.
    parts: Vec<(&'static [&'static str], VecDeque<Reply>)>,
    seen: Vec<Seen>,
    billed: Vec<Counts>,
}

#[derive(Debug)]
pub struct Model {
    pub address: std::net::SocketAddr,
    books: Arc<Mutex<Books>>,
    pub(crate) server: tokio::runtime::Runtime,
    pub(crate) router: axum::Router,
}

impl Model {
    /// Once the script has run out, every reply is "Done."
    pub fn start(script: impl IntoIterator<Item = Reply>) -> Self {
        let books = Arc::new(Mutex::new(Books {
            script: script.into_iter().collect(),
            ..Books::default()
        }));
        let router = axum::Router::new()
            .fallback(answer)
            .layer(DefaultBodyLimit::disable())
            .with_state(books.clone());
        let (server, address) = crate::loopback::serve(router.clone());
        Self {
            address,
            books,
            server,
            router,
        }
    }

    /// A script for one agent among several, which is told by some words in its requests.
    pub fn with_part(
        self,
        words: &'static [&'static str],
        script: impl IntoIterator<Item = Reply>,
    ) -> Self {
        self.books
            .lock()
            .unwrap()
            .parts
            .push((words, script.into_iter().collect()));
        self
    }

    /// Gives the world's user an account here with both providers.
    pub fn serve(&self, world: &mut World) {
        world.set("ANTHROPIC_BASE_URL", format!("http://{}", self.address));
        world.set("OPENAI_BASE_URL", format!("http://{}/v1", self.address));
        world.set("ANTHROPIC_API_KEY", KEY);
        world.set("OPENAI_API_KEY", KEY);
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.books.lock().unwrap().seen.clone()
    }

    /// The bill so far, as a task's `spend`, at these dollars per million tokens.
    pub fn bill(&self, input: f64, cache_read: f64, output: f64) -> Value {
        let billed = &self.books.lock().unwrap().billed;
        let cost = |call: &Counts| {
            (call.input as f64 * input
                + call.cache_read as f64 * cache_read
                + call.output as f64 * output)
                * 1e3
        };
        let tokens: u64 = billed
            .iter()
            .map(|call| call.input + call.cache_read + call.output)
            .sum();
        json!({"tokens": tokens, "usd": billed.iter().map(cost).sum::<f64>().round() / 1e9, "estimated": false, "reported": false})
    }
}

async fn answer(
    State(books): State<Arc<Mutex<Books>>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    // Codex compresses what it sends to its own vendor.
    let request = serde_json::from_slice(&body).unwrap_or(json!({"stream": true}));
    let wants_websocket = headers.contains_key("upgrade");
    let seen = Seen {
        uri: uri.to_string(),
        headers,
        body: request.clone(),
    };
    books.lock().unwrap().seen.push(seen);
    let protocol = match uri.path() {
        _ if wants_websocket => return respond(426, "application/json", "{}".into()),
        "/v1/messages" => messages,
        "/v1/responses" | "/backend-api/codex/responses" => responses,
        "/v1/chat/completions" => chat,
        _ => {
            return respond(
                200,
                "application/json",
                json!({"input_tokens": USUAL.input}).to_string().into(),
            );
        }
    };
    let reply = {
        let (books, text) = (&mut *books.lock().unwrap(), String::from_utf8_lossy(&body));
        let part = books
            .parts
            .iter_mut()
            .find(|(words, _)| words.iter().all(|word| text.contains(word)));
        part.map_or(&mut books.script, |(_, script)| script)
            .pop_front()
            .unwrap_or(Reply::Text("Done."))
    };
    let counts = match reply {
        Reply::Error(status) => {
            return respond(
                status,
                "application/json",
                json!({"error": {"message": format!("No good: {KEY}")}})
                    .to_string()
                    .into(),
            );
        }
        Reply::RateLimited(seconds) => return rate_limited(seconds),
        Reply::TooLong => {
            return respond(
                400,
                "application/json",
                json!({"error": {"message": "prompt is too long"}})
                    .to_string()
                    .into(),
            );
        }
        Reply::Greedy => {
            tokio::time::sleep(Duration::from_millis(20)).await;
            let limits = ["max_tokens", "max_output_tokens", "max_completion_tokens"]
                .map(|field| request[field].as_u64());
            Counts {
                input: body.len() as u64 / 4,
                cache_read: 0,
                output: limits.into_iter().flatten().fold(GREED, u64::min),
            }
        }
        _ => USUAL,
    };
    let id = {
        let billed = &mut books.lock().unwrap().billed;
        billed.push(counts);
        format!("call_{}", billed.len())
    };
    let (whole, mut events) = protocol(&request, &reply, &id, counts);
    if request["stream"] != true {
        return respond(200, "application/json", whole.to_string().into());
    }
    let is_stalled = matches!(reply, Reply::Stalled);
    events.truncate(if is_stalled || matches!(reply, Reply::Broken) {
        3
    } else {
        usize::MAX
    });
    let text: String = events
        .iter()
        .map(|event| {
            format!(
                "event: {}\ndata: {event}\n\n",
                event["type"].as_str().unwrap_or("message")
            )
        })
        .collect();
    // In pieces that respect no boundary, as a network would send them.
    let pieces: Vec<_> = text
        .as_bytes()
        .chunks(37)
        .map(|piece| io::Result::Ok(piece.to_vec()))
        .collect();
    let rest = stream::pending().take(usize::from(is_stalled));
    respond(
        200,
        "text/event-stream",
        Body::from_stream(stream::iter(pieces).chain(rest)),
    )
}

/// With the headers and the body of a key's limit and of either vendor's subscription.
fn rate_limited(seconds: u32) -> Response {
    let reset = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
        + u64::from(seconds);
    let error = json!({"type": "error", "error": {"type": "usage_limit_reached", "message": "Slow down", "resets_at": reset}});
    let mut response = respond(429, "application/json", error.to_string().into());
    for (name, value) in [
        ("retry-after", seconds.to_string()),
        ("anthropic-ratelimit-unified-status", "rejected".into()),
        (
            "anthropic-ratelimit-unified-representative-claim",
            "five_hour".into(),
        ),
        ("anthropic-ratelimit-unified-reset", reset.to_string()),
    ] {
        response.headers_mut().insert(name, value.parse().unwrap());
    }
    response
}

pub(crate) fn respond(status: u16, kind: &str, body: Body) -> Response {
    Response::builder()
        .status(StatusCode::from_u16(status).unwrap())
        .header("content-type", kind)
        .body(body)
        .unwrap()
}
