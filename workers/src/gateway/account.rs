//! The user's accounts with model providers: where they are, and the keys that pay for them.

use std::collections::BTreeMap;
use std::fmt;

use bstr::ByteSlice;
use bytes::Bytes;
use proctor_sandbox::{Environment, Redactor};
use reqwest::{Client, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::OnceCell;
use url::Url;

use super::{AccountId, PORT};

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, serde::Serialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Anthropic,
    OpenAi,
}

#[derive(Debug)]
pub struct Account {
    pub provider: Provider,
    base: Url,
    key: SecretString,
    /// Where the key comes from, in words.
    source: String,
}

#[derive(Debug)]
pub struct Accounts {
    accounts: BTreeMap<Provider, Account>,
    caller: Environment,
    /// Made on first use: loading certificates is slow, and many workers call no model.
    client: OnceCell<Client>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadAccount {
    #[error("`base_url` or {} is not an http or https URL", .0.url_variable())]
    Url(Provider),
    #[error("{0} holds characters that no key has")]
    Key(String),
}

impl Provider {
    pub const ALL: [Self; 2] = [Self::Anthropic, Self::OpenAi];

    pub fn key_variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_API_KEY",
            Self::OpenAi => "OPENAI_API_KEY",
        }
    }

    pub fn url_variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_BASE_URL",
            Self::OpenAi => "OPENAI_BASE_URL",
        }
    }

    fn default_url(self) -> &'static str {
        match self {
            Self::Anthropic => "https://api.anthropic.com",
            Self::OpenAi => "https://api.openai.com/v1",
        }
    }

    /// OpenAI's SDKs expect the API's version in the base URL, and Anthropic's add it themselves.
    fn base_path(self) -> &'static str {
        match self {
            Self::Anthropic => "",
            Self::OpenAi => "/v1",
        }
    }

    pub(crate) fn gateway_url(self) -> String {
        format!("http://127.0.0.1:{PORT}{}", self.base_path())
    }
}

impl Accounts {
    pub fn new(caller: &Environment, accounts: Vec<Account>) -> Self {
        let accounts = accounts
            .into_iter()
            .map(|account| (account.provider, account))
            .collect();
        Self {
            accounts,
            caller: caller.clone(),
            client: OnceCell::new(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Account> {
        self.accounts.values()
    }

    pub(super) fn providers(&self) -> impl Iterator<Item = Provider> {
        self.accounts.keys().copied()
    }

    pub(super) fn get(&self, provider: Provider) -> Option<&Account> {
        self.accounts.get(&provider)
    }

    pub(super) async fn client(&self) -> Result<&Client, crate::http::Error> {
        self.client
            .get_or_try_init(async || crate::http::client(&self.caller))
            .await
    }
}

impl Account {
    /// Without `base`, it is with the provider itself.
    pub fn new(
        provider: Provider,
        base: Option<&str>,
        key: &SecretString,
        source: String,
    ) -> Result<Self, BadAccount> {
        let key = key.expose_secret().trim();
        if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(BadAccount::Key(source));
        }
        let base = Url::parse(base.unwrap_or(provider.default_url()))
            .ok()
            .filter(|base| matches!(base.scheme(), "http" | "https"));
        Ok(Self {
            provider,
            base: base.ok_or(BadAccount::Url(provider))?,
            key: key.into(),
            source,
        })
    }

    pub fn id(&self) -> AccountId {
        AccountId::of((&self.base, self.key.expose_secret()))
    }

    pub fn hide_from(&self, redactor: &mut Redactor) {
        redactor.add(self.key.expose_secret());
    }

    /// A request, with the key, for what the worker asked of the gateway at `path`.
    pub(super) fn post(&self, client: &Client, path: &str, query: Option<&str>) -> RequestBuilder {
        let mut url = self.base.clone();
        let path = path.strip_prefix(self.provider.base_path()).unwrap_or(path);
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        url.set_query(self.base.query().or(query));
        match self.provider {
            Provider::Anthropic => client
                .post(url)
                .header("x-api-key", self.key.expose_secret()),
            Provider::OpenAi => client.post(url).bearer_auth(self.key.expose_secret()),
        }
    }

    /// Servers quote the key in their errors.
    pub(super) fn redact(&self, reply: Bytes) -> Bytes {
        let key = self.key.expose_secret();
        // Local servers take any key, and people give them words such as "none".
        if key.len() < 8 || !reply.contains_str(key) {
            reply
        } else {
            reply.replace(key, "[key]").into()
        }
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} at {}",
            self.source,
            self.base.host_str().unwrap_or_default()
        )
    }
}
