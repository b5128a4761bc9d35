//! Model calls: the key stays outside, the meter is right, and the budget stops the worker.

use proctor_testkit::{FIX, KEY, Model, Reply, World};
use serde_json::json;

use crate::sample;

pub(crate) const PRICES: &str = "[prices.m]\ninput = 10\ncache_read = 1\noutput = 100";
/// What the scripted model bills for one call at those prices.
const CALL_USD: f64 = 0.06;

pub(crate) fn served(model: &Model) -> World {
    let mut world = sample().with_probe();
    model.serve(&mut world);
    world.write("state/config.toml", PRICES);
    world
}

pub(crate) fn post(endpoint: &str, body: &str) -> String {
    let (provider, version) = if endpoint.starts_with("messages") {
        ("ANTHROPIC", "/v1")
    } else {
        ("OPENAI", "")
    };
    format!("probe post ${provider}_BASE_URL{version}/{endpoint} ${provider}_API_KEY '{body}'")
}

pub(crate) fn call() -> String {
    post("messages", r#"{"model": "m"}"#)
}

#[test]
fn every_protocol_is_metered_as_the_provider_bills_it() {
    let model = Model::start([]);
    let world = served(&model);
    let calls = [
        "messages?beta=true",
        "responses",
        "chat/completions",
        "messages/count_tokens",
    ]
    .iter()
    .flat_map(|endpoint| {
        [true, false].map(|stream| {
            post(
                endpoint,
                &json!({"model": "m", "stream": stream}).to_string(),
            ) + "\n"
        })
    });
    let task = world
        .run(&(calls.collect::<String>() + FIX))
        .exits(0)
        .says("Done.")
        .task();
    assert_eq!(task["spend"], model.bill(10.0, 1.0, 100.0));
    assert_eq!(task["spend"]["usd"], 6.0 * CALL_USD);

    let seen = model.seen();
    assert_eq!(
        (
            &*seen[0].uri,
            seen[0].headers["x-api-key"].to_str().unwrap()
        ),
        ("/v1/messages?beta=true", KEY)
    );
    assert_eq!(seen[2].headers["authorization"], format!("Bearer {KEY}"));
    assert!(!seen[2].headers.contains_key("x-api-key"));
}

#[test]
fn the_key_is_never_seen_stored_or_shown_even_when_the_provider_quotes_it() {
    let model = Model::start([Reply::Error(400), Reply::Text(KEY)]);
    let world = served(&model);
    let script = format!(
        "env; cat; {} || true; {}; {FIX}",
        call(),
        post("messages", r#"{"model": "m", "stream": true}"#)
    );
    world
        .run_with(&script, &["--verify=! env | grep -e API_KEY -e BASE_URL"])
        .exits(0)
        .says("No good: [key]")
        .never_says(KEY);
    world.proctor(&["stop"]);
    world
        .try_sh(&format!("grep -rls {KEY} \"$PROCTOR_HOME\" | grep ."))
        .exits(1);
}

#[test]
fn only_model_calls_with_this_attempts_token_are_forwarded() {
    let model = Model::start([]);
    let world = served(&model);
    let refusals = [
        (call().replace("$ANTHROPIC_API_KEY", "guess"), "401"),
        (post("files", "{}"), "404"),
        (post("messages/../files", "{}"), "404"),
        (post("messages", "[not json"), "400"),
        (
            post(
                "messages",
                r#"{"tools": [{"type": "web_search_20250305"}]}"#,
            ),
            "400",
        ),
        (
            post("responses", r#"{"tools": [], "tools": [{"type": "mcp"}]}"#),
            "400",
        ),
    ];
    let script: String = refusals
        .iter()
        .map(|(request, status)| format!("{request} | grep '^HTTP.* {status} '\n"))
        .collect();
    let run = world
        .run(&(script + FIX))
        .exits(0)
        .says("the hosted tool web_search_20250305 would reach the network");
    assert_eq!(
        (model.seen().len(), &run.task()["spend"]["usd"]),
        (0, &json!(0.0))
    );
}

#[test]
fn an_unknown_cost_is_estimated_and_never_zero() {
    let model = Model::start([Reply::Text("Hello"), Reply::Stalled, Reply::Broken]);
    let world = served(&model);
    let unknown = world
        .run(&format!(
            "{}; {FIX}",
            post("messages", r#"{"model": "brand-new"}"#)
        ))
        .exits(0)
        .task();
    assert_eq!(
        unknown["spend"],
        json!({"tokens": 21_300, "usd": 0.045, "estimated": true, "reported": false})
    );

    let cut = world
        .run_with(
            &post("messages", r#"{"model": "m", "stream": true}"#),
            &["--attempts=1", "--timeout=3s"],
        )
        .exits(1)
        .task();
    assert_eq!(
        cut["spend"],
        json!({"tokens": 21_006, "usd": 0.0306, "estimated": true, "reported": false})
    );
    let broken = world
        .run(&post("messages", r#"{"model": "m", "stream": true}"#))
        .task();
    assert_eq!(broken["spend"], cut["spend"]);
}

#[test]
fn a_rejected_key_stops_the_worker_at_once_and_costs_no_attempt() {
    let model = Model::start([Reply::Error(401)]);
    let world = served(&model);
    let script = format!("{} || sleep 1000; {FIX}", call());
    world
        .run(&script)
        .exits(3)
        .because("key_rejected")
        .says("ANTHROPIC_API_KEY at 127.0.0.1 was rejected");
    world.proctor(&["retry", "1"]).exits(0);
}

#[test]
fn a_run_uses_the_keys_of_its_own_shell_and_not_of_the_one_that_started_the_supervisor() {
    let model = Model::start([]);
    let mut world = served(&model);
    let _supervisor = world.start(&["serve"]).until("listening");
    world.set("ANTHROPIC_API_KEY", "sk-another-account");
    world.set("OPENAI_API_KEY", "");
    world
        .run(&format!("[ -z \"$OPENAI_API_KEY\" ]; {}; {FIX}", call()))
        .exits(0);
    assert_eq!(model.seen()[0].headers["x-api-key"], "sk-another-account");
}

#[test]
fn a_call_cannot_become_several_at_the_provider() {
    let model = Model::start([]);
    let body =
        r#"{"model": "m", "max_tokens": 9, "fallbacks": [{"model": "n", "max_tokens": 128000}]}"#;
    served(&model)
        .run(&format!("{}; echo 42 > answer", post("messages", body)))
        .exits(0);
    assert_eq!(model.seen()[0].body.get("fallbacks"), None);
}
