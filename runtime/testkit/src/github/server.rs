//! HTTP as GitHub speaks it: tokens, tags, pages, limits and faults, and git's own protocol.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Exchange, Fault, Hub, TOKEN};
use crate::model::respond;

pub(super) fn router(hub: Arc<Mutex<Hub>>) -> axum::Router {
    axum::Router::new().fallback(answer).with_state(hub)
}

fn header<'a>(request: &'a Parts, name: &str) -> &'a str {
    request
        .headers
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}

fn refusal(status: u16, message: &str) -> Response {
    respond(
        status,
        "application/json",
        json!({"message": message}).to_string().into(),
    )
}

async fn answer(State(hub): State<Arc<Mutex<Hub>>>, request: Parts, body: Bytes) -> Response {
    let uri = request.uri.to_string().replacen("/api/v3", "", 1);
    let fault = {
        let (faults, line) = (
            &mut hub.lock().unwrap().faults,
            format!("{} {uri}", request.method),
        );
        faults
            .iter()
            .position(|(start, _)| line.starts_with(start))
            .map(|place| faults.remove(place).1)
    };
    let response = {
        let hub = &mut *hub.lock().unwrap();
        hub.impatient += usize::from(
            hub.limited_until
                .is_some_and(|until| Instant::now() < until)
                && !uri.contains(".git/"),
        );
        match fault {
            Some(Fault::Status(status)) => refusal(status, "It failed"),
            Some(limit @ (Fault::PrimaryLimit(seconds) | Fault::SecondaryLimit(seconds))) => {
                hub.limited_until = Some(Instant::now() + Duration::from_secs(seconds));
                let headers = match limit {
                    Fault::PrimaryLimit(_) => [
                        ("x-ratelimit-remaining", 0),
                        (
                            "x-ratelimit-reset",
                            jiff::Timestamp::now().as_second() as u64 + seconds + 1,
                        ),
                    ],
                    _ => [("x-ratelimit-remaining", 4000), ("retry-after", seconds)],
                };
                (headers, refusal(403, "You have exceeded a rate limit")).into_response()
            }
            _ if uri.contains(".git/") => git(hub, &request, &body),
            _ if let Some(id) = uri.strip_prefix("/storage/") => {
                assert_eq!(
                    header(&request, "authorization"),
                    "",
                    "a download was sent the token"
                );
                hub.runs
                    .iter()
                    .find(|(_, run, _)| Ok(run["id"].as_u64().unwrap()) == id.parse())
                    .unwrap()
                    .2
                    .clone()
                    .into_response()
            }
            _ if header(&request, "authorization") != format!("Bearer {TOKEN}") => {
                refusal(401, "Bad credentials")
            }
            _ => api(
                hub,
                &request,
                uri,
                serde_json::from_slice(&body).unwrap_or_default(),
            ),
        }
    };
    match fault {
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::LostReply) => refusal(502, "Bad gateway"),
        _ => response,
    }
}

fn api(hub: &mut Hub, request: &Parts, uri: String, body: Value) -> Response {
    assert!(!header(request, "user-agent").is_empty());
    let (path, query) = uri.split_once('?').unwrap_or((&uri, ""));
    let query: HashMap<_, _> = url::form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect();
    let (mut status, mut reply) = hub.answer(request.method.as_str(), path, &query, &body);
    let mut headers = axum::http::HeaderMap::new();
    if let Value::Array(items) = &mut reply {
        let page: usize = query.get("page").map_or(1, |page| page.parse().unwrap());
        if items.len() > page * hub.page_size {
            let first = uri.split("&page=").next().unwrap();
            headers.insert(
                "link",
                format!(
                    "<{}/api/v3{first}&page={}>; rel=\"next\"",
                    hub.url,
                    page + 1
                )
                .parse()
                .unwrap(),
            );
        }
        *items = items
            .iter()
            .skip((page - 1) * hub.page_size)
            .take(hub.page_size)
            .cloned()
            .collect();
    }
    if status == 302 {
        headers.insert("location", reply.take().as_str().unwrap().parse().unwrap());
    } else if status == 200 && request.method == "GET" {
        let tag = format!(
            "W/\"{:x}\"",
            BuildHasherDefault::<DefaultHasher>::new().hash_one((reply.to_string(), headers.len()))
        );
        status = if header(request, "if-none-match") == tag {
            304
        } else {
            200
        };
        headers.insert("etag", tag.parse().unwrap());
    }
    let text = if (300..400).contains(&status) {
        String::new()
    } else {
        reply.to_string()
    };
    hub.exchanges.push(Exchange {
        method: request.method.to_string(),
        uri,
        request: body,
        status,
        reply,
    });
    (headers, respond(status, "application/json", text.into())).into_response()
}

fn git(hub: &Hub, request: &Parts, body: &[u8]) -> Response {
    let login = header(request, "authorization")
        .strip_prefix("Basic ")
        .map(|login| BASE64_STANDARD.decode(login).unwrap());
    if !login.is_some_and(|login| login.ends_with(format!(":{TOKEN}").as_bytes())) {
        return (
            [("www-authenticate", "Basic realm=\"GitHub\"")],
            refusal(401, "Bad credentials"),
        )
            .into_response();
    }
    let path = std::env::var("PATH").unwrap();
    let variables = [
        ("PATH", &*path),
        ("GIT_PROJECT_ROOT", hub.root.to_str().unwrap()),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", super::USER),
        ("REQUEST_METHOD", request.method.as_str()),
        ("PATH_INFO", request.uri.path()),
        ("QUERY_STRING", request.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header(request, "content-type")),
        ("HTTP_CONTENT_ENCODING", header(request, "content-encoding")),
        ("GIT_PROTOCOL", header(request, "git-protocol")),
    ];
    let mut backend = Command::new("git")
        .arg("http-backend")
        .env_clear()
        .envs(variables)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    backend.stdin.take().unwrap().write_all(body).unwrap();
    let mut head = backend.wait_with_output().unwrap().stdout;
    let body = head.split_off(head.windows(4).position(|own| own == b"\r\n\r\n").unwrap() + 4);
    let head = String::from_utf8(head).unwrap();
    respond(
        200,
        head.lines()
            .find_map(|line| line.strip_prefix("Content-Type: "))
            .unwrap_or("text/plain"),
        body.into(),
    )
}
