//! How Proctor itself makes HTTP requests.

use proctor_sandbox::Environment;
use reqwest::{Certificate, Client, NoProxy, Proxy};

pub type Error = Box<dyn std::error::Error + Send + Sync>;

pub fn cryptography() -> rustls::crypto::CryptoProvider {
    #[expect(
        deprecated,
        reason = "the other provider adds two minutes of C to every build"
    )]
    rustls::crypto::ring::default_provider()
}

pub fn install_tls() {
    let _ = cryptography().install_default();
}

/// A client for loopback, which need not load any certificates.
pub fn plain_client() -> Result<Client, Error> {
    Ok(builder().tls_certs_only([]).build()?)
}

/// It follows no redirect, which would carry a secret to another server.
fn builder() -> reqwest::ClientBuilder {
    install_tls();
    Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
}

/// A client with the caller's proxy and certificates.
pub fn client(caller: &Environment) -> Result<Client, Error> {
    let mut client = builder();
    let setting = |name| caller.get_either_case(name);
    let proxy = |name| setting(name).or(setting("all_proxy"));
    let proxies = [
        proxy("http_proxy").map(Proxy::http),
        proxy("https_proxy").map(Proxy::https),
    ];
    for proxy in proxies.into_iter().flatten() {
        client = client.proxy(proxy?.no_proxy(setting("no_proxy").and_then(NoProxy::from_string)));
    }
    for bundle in ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"]
        .into_iter()
        .filter_map(|name| caller.get(name))
    {
        client = client.tls_certs_merge(Certificate::from_pem_bundle(&fs_err::read(bundle)?)?);
    }
    Ok(client.build()?)
}

/// The innermost cause, which is the one that says what is wrong.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}
