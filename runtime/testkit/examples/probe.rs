//! Makes, from inside a sandbox, the calls that a shell cannot. The harness compiles it with `rustc`.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["connect", address] => TcpStream::connect(address).map(drop),
        ["connect-unix", path] => UnixStream::connect(path).map(drop),
        ["listen", address] => TcpListener::bind(address)
            .and_then(|_open| TcpStream::connect(address))
            .map(drop),
        ["rename", from, to] => fs::rename(from, to),
        // The second argument is a mark by which a test finds this process.
        ["linger", _] => loop {
            thread::park();
        },
        ["hog"] => {
            let mut held = Vec::new();
            loop {
                held.push(std::hint::black_box(vec![1_u8; 1 << 20]));
                thread::sleep(Duration::from_millis(u64::from(held.len() > 500) * 1000));
            }
        }
        ["threads"] => loop {
            let _ = thread::Builder::new().spawn(thread::park);
            thread::sleep(Duration::from_millis(1));
        },
        // Prints the median time of many posts of a file, in microseconds.
        ["time", url, key, file] => {
            let (request, mut times) = (post(url, key, &fs::read_to_string(file)?), Vec::new());
            for _ in 0..500 {
                let started = Instant::now();
                exchange(request.0, &request.1)?;
                times.push(started.elapsed());
            }
            times.sort();
            println!("{}", times[times.len() / 2].as_micros());
            Ok(())
        }
        ["get", server, target] => http(
            server,
            &format!("GET {target} HTTP/1.0\r\nhost: test\r\n\r\n"),
        ),
        ["tunnel", proxy, server] => http(
            proxy,
            &format!("CONNECT {server} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n"),
        ),
        ["post", url, key, body] => {
            let (server, request) = post(url, key, body);
            http(server, &request)
        }
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

fn post<'a>(url: &'a str, key: &str, body: &str) -> (&'a str, String) {
    let (server, path) = url
        .trim_start_matches("http://")
        .split_once('/')
        .unwrap_or_default();
    (
        server,
        format!(
            "POST /{path} HTTP/1.0\r\nx-api-key: {key}\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        ),
    )
}

fn http(server: &str, request: &str) -> io::Result<()> {
    exchange(server, request)
        .map(|reply| println!("{reply}"))
        .inspect_err(|refusal| println!("{refusal}"))
}

/// Fails, with the reply, unless that is a success.
fn exchange(server: &str, request: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(server.trim_start_matches("http://"))?;
    stream.write_all(request.as_bytes())?;
    let mut reply = Vec::new();
    // What came before a reset is still worth printing.
    let _ = stream.read_to_end(&mut reply);
    let reply = String::from_utf8_lossy(&reply).into_owned();
    if reply.split(' ').nth(1) == Some("200") {
        Ok(reply)
    } else {
        Err(io::Error::other(reply))
    }
}
