//! Outgoing webhooks.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use proctor_testkit::FIX;
use serde_json::Value;

use crate::sample;

/// Takes one delivery, checks its signature, and returns its id and its type.
fn receive(listener: &TcpListener, status: u16) -> (String, Value) {
    let mut request = BufReader::new(listener.accept().unwrap().0);
    let head: Vec<_> = request
        .by_ref()
        .lines()
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty())
        .collect();
    let header = |name: &str| {
        head.iter()
            .find_map(|line| line.strip_prefix(&format!("{name}: ")))
            .unwrap()
    };
    let body = std::io::read_to_string(
        request
            .by_ref()
            .take(header("content-length").parse().unwrap()),
    )
    .unwrap();
    let signed = format!(
        "{}.{}.{body}",
        header("webhook-id"),
        header("webhook-timestamp")
    );
    let signature = BASE64_STANDARD
        .decode(header("webhook-signature").strip_prefix("v1,").unwrap())
        .unwrap();
    Hmac::<sha2::Sha256>::new_from_slice(b"secret")
        .unwrap()
        .chain_update(signed)
        .verify_slice(&signature)
        .unwrap();
    write!(
        request.get_mut(),
        "HTTP/1.1 {status} \r\nconnection: close\r\n\r\n"
    )
    .unwrap();
    (
        header("webhook-id").into(),
        serde_json::from_str::<Value>(&body).unwrap()["type"].take(),
    )
}

#[test]
fn events_are_signed_and_retried_in_order_and_no_task_waits_for_them() {
    let (world, listener) = (sample(), TcpListener::bind("127.0.0.1:0").unwrap());
    world.write("home/secret", "whsec_c2VjcmV0");
    world.write("state/config.toml", &format!("[[webhooks]]\nurl = 'http://{}/'\nsecret = {{ file = '~/secret' }}\nevents = ['created', 'done']", listener.local_addr().unwrap()));
    world.sh("proctor task create T");
    world
        .proctor(&["run", "--task=1", "--command", FIX])
        .exits(0);
    let refused = receive(&listener, 500);
    assert_eq!(
        (receive(&listener, 200), &refused.1),
        (refused.clone(), &"task.created".into())
    );
    let refused = receive(&listener, 503);
    world.sh("proctor stop; proctor status");
    assert_eq!(
        (receive(&listener, 200), &refused.1),
        (refused.clone(), &"task.done".into())
    );
}
