//! A supervisor in team mode, and plain HTTP to it.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::{Running, World};

#[derive(Debug)]
pub struct Port {
    pub url: String,
    /// An operator's.
    pub token: String,
    _supervisor: Running,
}

impl World {
    pub fn listen(&self, flags: &[&str]) -> Port {
        self.proctor(&["stop"]).exits(0);
        let supervisor = self
            .start(&[&["serve", "--listen=127.0.0.1:0"], flags].concat())
            .until("listening");
        Port {
            url: supervisor.heard().split(' ').nth(2).unwrap().into(),
            token: self.sh("proctor token --name=boss"),
            _supervisor: supervisor,
        }
    }

    /// With a certificate for 127.0.0.1, which this user then trusts.
    pub fn listen_with_tls(&mut self) -> Port {
        self.certify();
        self.listen(&["--tls-cert=../cert.pem", "--tls-key=../key.pem"])
    }

    /// Makes `cert.pem` and `key.pem` in the home directory, for loopback, and trusts them.
    pub fn certify(&mut self) {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        self.write("home/cert.pem", &own.cert.pem());
        self.write("home/key.pem", &own.signing_key.serialize_pem());
        self.set("SSL_CERT_FILE", self.path("home/cert.pem").display());
    }
}

impl Port {
    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// `headers` are lines. A `Host` and the operator's token are added unless they are among them.
    pub fn open(&self, request: &str, headers: &[&str], body: &str) -> BufReader<TcpStream> {
        let usual = [
            format!("host: {}", self.address()),
            format!("authorization: Bearer {}", self.token),
            format!("content-length: {}", body.len()),
        ];
        let usual = usual.iter().map(String::as_str).filter(|line| {
            !headers
                .iter()
                .any(|own| own.get(..4) == line.get(..4) && !own.starts_with("content-t"))
        });
        let head: String = usual
            .chain(headers.iter().copied())
            .flat_map(|line| [line, "\r\n"])
            .collect();
        let mut stream = TcpStream::connect(self.address()).unwrap();
        stream
            .write_all(format!("{request} HTTP/1.0\r\n{head}\r\n{body}").as_bytes())
            .unwrap();
        BufReader::new(stream)
    }

    /// The status and the body.
    pub fn send(&self, request: &str, headers: &[&str], body: &str) -> (u16, String) {
        let mut response = String::new();
        self.open(request, headers, body)
            .read_to_string(&mut response)
            .unwrap();
        (
            response[9..12].parse().unwrap(),
            response.split_once("\r\n\r\n").unwrap().1.into(),
        )
    }

    /// `method` is such as `BoardService/Post`.
    pub fn call(&self, method: &str, headers: &[&str], request: Value) -> (u16, Value) {
        let (status, body) = self.send(
            &format!("POST /proctor.v1.{method}"),
            headers,
            &request.to_string(),
        );
        (status, serde_json::from_str(&body).unwrap())
    }
}
