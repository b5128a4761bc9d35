//! What a remote's URL says about where a repository is.

use url::Url;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    /// As `owner/name`.
    pub repository: Option<String>,
    /// The scheme, host and port, unless it is reached over SSH.
    pub origin: Option<String>,
}

impl Address {
    /// A local path has none.
    pub fn parse(remote: &str) -> Option<Self> {
        let url = match remote.split_once(':')? {
            (_, rest) if rest.starts_with("//") => Url::parse(remote),
            (host, _) if host.contains('/') => return None,
            (host, path) => Url::parse(&format!("ssh://{host}/{path}")),
        }
        .ok()?;
        let path = url.path().trim_matches('/');
        Some(Self {
            host: url.host_str()?.to_lowercase(),
            repository: Some(path.strip_suffix(".git").unwrap_or(path))
                .filter(|path| is_repository(path))
                .map(Into::into),
            origin: url
                .scheme()
                .starts_with("http")
                .then(|| url.origin().ascii_serialization()),
        })
    }
}

pub fn is_repository(text: &str) -> bool {
    let is_name = |name: &str| {
        name.contains(|c| c != '.')
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    text.split_once('/')
        .is_some_and(|(owner, name)| is_name(owner) && is_name(name))
}

/// The root of the REST API for the repositories on a host.
pub fn api_of(host: &str) -> String {
    match host {
        "github.com" | "www.github.com" | "ssh.github.com" => "https://api.github.com".into(),
        host if host.ends_with(".ghe.com") => format!("https://api.{host}"),
        host => format!("https://{host}/api/v3"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_remote_leads_to_its_api() {
        for (remote, api) in [
            ("git@github.com:o/r.js.git", "https://api.github.com"),
            (
                "ssh://git@ssh.github.com:443/o/r.js",
                "https://api.github.com",
            ),
            (
                "https://me:secret@GitHub.com/o/r.js/",
                "https://api.github.com",
            ),
            ("acme@acme.ghe.com:/o/r.js.git", "https://api.acme.ghe.com"),
            (
                "https://git.example.com/o/r.js.git",
                "https://git.example.com/api/v3",
            ),
        ] {
            let address = Address::parse(remote).expect(remote);
            assert_eq!(
                (&*api_of(&address.host), address.repository.as_deref()),
                (api, Some("o/r.js"))
            );
            assert!(!format!("{address:?}").contains("secret"));
        }
        assert!(
            ["/srv/r.git", "../a:b", "file:///srv/r"]
                .iter()
                .all(|path| Address::parse(path).is_none())
        );
        assert!(
            ["o", "o/r/x", "../r", "o/r?x"]
                .iter()
                .all(|text| !is_repository(text))
        );
    }
}
