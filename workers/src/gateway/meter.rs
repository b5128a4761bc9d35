//! Charges every call to the attempt's funds, exactly once, however the call ends.

use std::sync::{Arc, Mutex};

use bstr::ByteSlice;

use super::usage::{Reading, Usage};
use super::{Prices, Provider};

/// Fewer than in any usual text, so that estimates err upwards.
const BYTES_PER_TOKEN: u64 = 3;
/// What providers charge for their faster tiers, as a multiple.
const PREMIUM: u64 = 2;
const LAST_EVENTS: [&str; 4] = [
    "message_stop",
    "response.completed",
    "response.incomplete",
    "response.failed",
];

/// What is left to spend.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Funds {
    pub nanodollars: u64,
    pub tokens: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Charge {
    pub nanodollars: u64,
    pub tokens: u64,
    /// Whether the price or the count had to be estimated.
    pub estimated: bool,
}

/// What the gateway tells the supervisor.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    Charged(Charge),
    /// The provider will not serve this key. Agents would retry for minutes.
    KeyRejected(String),
    /// A request was refused or could not be sent.
    Failed(String),
}

pub(super) struct Meter {
    prices: Arc<Prices>,
    funds: Arc<Mutex<Funds>>,
    pub(super) notify: Box<dyn Fn(Notice) + Send + Sync>,
}

/// The account of one call. It is settled when dropped, so a call that is cut off is charged too.
#[derive(Debug)]
pub(super) struct Tab {
    meter: Arc<Meter>,
    provider: Provider,
    model: String,
    request_size: u64,
    /// The size of what the model has generated, as far as the reply shows it.
    generated_size: u64,
    reading: Reading,
    is_whole: bool,
    is_open: bool,
}

impl Meter {
    pub(super) fn new(
        prices: Arc<Prices>,
        funds: Arc<Mutex<Funds>>,
        notify: Box<dyn Fn(Notice) + Send + Sync>,
    ) -> Self {
        Self {
            prices,
            funds,
            notify,
        }
    }

    /// Returns `None` once the funds are spent.
    pub(super) fn open(
        self: &Arc<Self>,
        provider: Provider,
        model: &str,
        request_size: usize,
    ) -> Option<Tab> {
        let funds = *self.funds.lock().expect("nothing panics under this lock");
        (funds.nanodollars > 0 && funds.tokens != Some(0)).then(|| Tab {
            meter: self.clone(),
            provider,
            model: model.to_owned(),
            request_size: request_size as u64,
            generated_size: 0,
            reading: Reading::default(),
            is_whole: false,
            is_open: true,
        })
    }

    fn charge(&self, charge: Charge) {
        let mut funds = self.funds.lock().expect("nothing panics under this lock");
        funds.nanodollars = funds.nanodollars.saturating_sub(charge.nanodollars);
        funds.tokens = funds
            .tokens
            .map(|tokens| tokens.saturating_sub(charge.tokens));
        drop(funds);
        (self.notify)(Notice::Charged(charge));
    }
}

impl std::fmt::Debug for Meter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Meter")
            .field("funds", &self.funds)
            .finish_non_exhaustive()
    }
}

impl Tab {
    /// For a call that the provider does not bill.
    pub(super) fn waive(&mut self) {
        self.is_open = false;
    }

    /// Takes in whole lines of a stream. The call is charged before the worker can see its end,
    /// and so before it can make the next.
    pub(super) fn observe_stream(&mut self, lines: &[u8]) {
        for data in lines.lines().filter_map(|line| line.strip_prefix(b"data:")) {
            if data.trim_ascii() == b"[DONE]" || LAST_EVENTS.contains(&&*self.observe(data)) {
                self.finish();
            }
        }
    }

    /// The reply has come to its proper end, so the counts in it are the last.
    pub(super) fn finish(&mut self) {
        self.is_whole = true;
        self.settle();
    }

    /// Takes in one JSON document, an event or a whole reply, and returns its type.
    pub(super) fn observe(&mut self, json: &[u8]) -> String {
        let event: serde_json::Value = serde_json::from_slice(json).unwrap_or_default();
        let delta = event.get("delta").or(event.pointer("/choices/0/delta"));
        let is_event = event["type"].as_str().is_some_and(|kind| kind != "message");
        self.generated_size += match delta {
            Some(delta) => text_size(delta),
            None if is_event => 0,
            None => json.len() as u64,
        };
        self.reading.observe(&event);
        crate::text(&event["type"])
    }

    fn settle(&mut self) {
        if !std::mem::take(&mut self.is_open) {
            return;
        }
        let unreported = Usage {
            input: self.request_size.div_ceil(BYTES_PER_TOKEN),
            ..Usage::default()
        };
        let reported = self.reading.usage(self.provider);
        let (mut usage, is_exact) = (
            reported.unwrap_or(unreported),
            self.is_whole && reported.is_some(),
        );
        if !is_exact {
            usage.output = usage
                .output
                .max(self.generated_size.div_ceil(BYTES_PER_TOKEN));
        }
        let prices = &self.meter.prices;
        let price = self
            .reading
            .model
            .iter()
            .chain([&self.model])
            .find_map(|model| prices.of(model));
        let cost = price.unwrap_or(prices.unknown()).cost(&usage);
        self.meter.charge(Charge {
            nanodollars: if self.reading.premium {
                cost.saturating_mul(PREMIUM)
            } else {
                cost
            },
            tokens: usage.prompt().saturating_add(usage.output),
            estimated: price.is_none() || !is_exact || self.reading.premium,
        });
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        self.settle();
    }
}

fn text_size(value: &serde_json::Value) -> u64 {
    match value {
        serde_json::Value::String(text) => text.len() as u64,
        serde_json::Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| *key != "type")
            .map(|(_, value)| text_size(value))
            .sum(),
        list => crate::items(list).map(text_size).sum(),
    }
}
