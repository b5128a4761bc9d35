//! A model provider on loopback that speaks Anthropic's and OpenAI's protocols from a script, and
//! keeps its own bill.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::World;

/// The real key, which no worker may see.
pub const KEY: &str = "sk-real-0123456789abcdef";
const INPUT: u64 = 1000;
const CACHE_READ: u64 = 20_000;
const OUTPUT: u64 = 300;

#[derive(Debug, Clone)]
pub enum Reply {
    Text(&'static str),
    /// A call of the agent's own shell tool.
    Shell(String),
    /// An error that quotes the key.
    Error(u16),
    /// A stream that never gets to its end.
    Stalled,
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
    seen: Vec<Seen>,
    billed_calls: u64,
}

#[derive(Debug)]
pub struct Model {
    pub address: std::net::SocketAddr,
    books: Arc<Mutex<Books>>,
    _server: tokio::runtime::Runtime,
}

impl Model {
    /// Once the script has run out, every reply is "Done."
    pub fn start(script: impl IntoIterator<Item = Reply>) -> Self {
        let books = Arc::new(Mutex::new(Books {
            script: script.into_iter().collect(),
            ..Books::default()
        }));
        let server = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = server
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let address = listener.local_addr().unwrap();
        server.spawn(
            axum::serve(
                listener,
                axum::Router::new()
                    .fallback(answer)
                    .with_state(books.clone()),
            )
            .into_future(),
        );
        Self {
            address,
            books,
            _server: server,
        }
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
        let calls = self.books.lock().unwrap().billed_calls;
        let millionths =
            (INPUT as f64 * input + CACHE_READ as f64 * cache_read + OUTPUT as f64 * output)
                .round();
        json!({"tokens": calls * (INPUT + CACHE_READ + OUTPUT), "usd": calls as f64 * millionths / 1e6, "estimated": false})
    }
}

async fn answer(
    State(books): State<Arc<Mutex<Books>>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let request: Value = serde_json::from_str(&body).unwrap_or_default();
    let mut books = books.lock().unwrap();
    books.seen.push(Seen {
        uri: uri.to_string(),
        headers,
        body: request.clone(),
    });
    let protocol = match uri.path() {
        "/v1/messages" => messages,
        "/v1/responses" => responses,
        "/v1/chat/completions" => chat,
        _ => {
            return respond(
                200,
                "application/json",
                json!({"input_tokens": INPUT}).to_string().into(),
            );
        }
    };
    let reply = books.script.pop_front().unwrap_or(Reply::Text("Done."));
    if let Reply::Error(status) = reply {
        return respond(
            status,
            "application/json",
            json!({"error": {"message": format!("No good: {KEY}")}})
                .to_string()
                .into(),
        );
    }
    books.billed_calls += 1;
    let (whole, mut events) = protocol(&request, &reply, &format!("call_{}", books.billed_calls));
    if request["stream"] != true {
        return respond(200, "application/json", whole.to_string().into());
    }
    let is_stalled = matches!(reply, Reply::Stalled);
    events.truncate(if is_stalled { 3 } else { usize::MAX });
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

fn respond(status: u16, kind: &str, body: Body) -> Response {
    Response::builder()
        .status(StatusCode::from_u16(status).unwrap())
        .header("content-type", kind)
        .body(body)
        .unwrap()
}

fn text(reply: &Reply) -> &'static str {
    if let Reply::Text(text) = reply {
        text
    } else {
        "Thinking it over."
    }
}

/// Each protocol gives the whole reply, and the same as a stream of events.
fn messages(request: &Value, reply: &Reply, id: &str) -> (Value, Vec<Value>) {
    let (block, start, delta, stop) = match reply {
        Reply::Shell(command) => {
            let call =
                |input| json!({"type": "tool_use", "id": id, "name": "Bash", "input": input});
            let input = json!({"command": command});
            (
                call(input.clone()),
                call(json!({})),
                json!({"type": "input_json_delta", "partial_json": input.to_string()}),
                "tool_use",
            )
        }
        _ => (
            json!({"type": "text", "text": text(reply)}),
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": text(reply)}),
            "end_turn",
        ),
    };
    let message = |content, stop: Option<&str>, output| {
        let usage = json!({"input_tokens": INPUT, "cache_read_input_tokens": CACHE_READ, "output_tokens": output});
        json!({"type": "message", "id": id, "role": "assistant", "model": request["model"], "content": content, "stop_reason": stop, "usage": usage})
    };
    let events = vec![
        json!({"type": "message_start", "message": message(json!([]), None, 1)}),
        json!({"type": "content_block_start", "index": 0, "content_block": start}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT}}),
        json!({"type": "message_stop"}),
    ];
    (message(json!([block]), Some(stop), OUTPUT), events)
}

fn responses(request: &Value, reply: &Reply, id: &str) -> (Value, Vec<Value>) {
    let item = match reply {
        // Codex's newer models take one tool, which runs JavaScript that calls the others.
        Reply::Shell(command) if request["tools"].as_array().is_none_or(Vec::is_empty) => {
            json!({"type": "custom_tool_call", "call_id": id, "name": "exec", "input": format!("text(await tools.exec_command({}))", json!({"cmd": command}))})
        }
        Reply::Shell(command) => {
            json!({"type": "function_call", "call_id": id, "name": "exec_command", "arguments": json!({"cmd": command}).to_string()})
        }
        _ => {
            json!({"type": "message", "id": id, "role": "assistant", "content": [{"type": "output_text", "text": text(reply)}]})
        }
    };
    let usage = json!({
        "input_tokens": INPUT + CACHE_READ, "input_tokens_details": {"cached_tokens": CACHE_READ},
        "output_tokens": OUTPUT, "total_tokens": INPUT + CACHE_READ + OUTPUT,
    });
    let whole = json!({"id": id, "model": request["model"], "output": [item], "usage": usage});
    let events = vec![
        json!({"type": "response.created", "response": {"id": id, "usage": {"input_tokens": 0, "output_tokens": 0}}}),
        json!({"type": "response.in_progress", "response": {"id": id, "usage": null}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": whole}),
    ];
    (whole, events)
}

fn chat(request: &Value, reply: &Reply, id: &str) -> (Value, Vec<Value>) {
    let usage = json!({"prompt_tokens": INPUT + CACHE_READ, "prompt_tokens_details": {"cached_tokens": CACHE_READ}, "completion_tokens": OUTPUT});
    let chunk = |delta, finish: Option<&str>| json!({"id": id, "choices": [{"delta": delta, "finish_reason": finish}], "usage": null});
    let mut events = vec![
        chunk(json!({"role": "assistant"}), None),
        chunk(json!({"content": text(reply)}), None),
        chunk(json!({}), Some("stop")),
    ];
    events.extend(
        (request["stream_options"]["include_usage"] == true)
            .then(|| json!({"id": id, "choices": [], "usage": usage})),
    );
    (
        json!({"id": id, "choices": [{"message": {"content": text(reply)}}], "usage": usage}),
        events,
    )
}
