//! Makes, from inside a sandbox, the calls that a shell cannot. The harness compiles it with `rustc`.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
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
        ["get", server, target] => http(
            server,
            &format!("GET {target} HTTP/1.0\r\nhost: test\r\n\r\n"),
        ),
        ["tunnel", proxy, server] => http(
            proxy,
            &format!("CONNECT {server} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n"),
        ),
        ["post", url, key, body] => {
            let (server, path) = url
                .trim_start_matches("http://")
                .split_once('/')
                .unwrap_or_default();
            let length = body.len();
            http(
                server,
                &format!(
                    "POST /{path} HTTP/1.0\r\nx-api-key: {key}\r\ncontent-length: {length}\r\n\r\n{body}"
                ),
            )
        }
        _ => Err(io::ErrorKind::InvalidInput.into()),
    }
}

/// Prints the reply, and fails unless it is a success.
fn http(server: &str, request: &str) -> io::Result<()> {
    let mut stream = TcpStream::connect(server.trim_start_matches("http://"))?;
    stream.write_all(request.as_bytes())?;
    let mut reply = Vec::new();
    // What came before a reset is still worth printing.
    let _ = stream.read_to_end(&mut reply);
    let reply = String::from_utf8_lossy(&reply);
    println!("{reply}");
    if reply.split(' ').nth(1) == Some("200") {
        Ok(())
    } else {
        Err(io::Error::other("refused"))
    }
}
