//! Times, sizes and amounts, as people write them.

use std::time::Duration;

use bytesize::ByteSize;
use proctor_kernel::Money;
use serde::{Deserialize, Deserializer, de};

/// A smaller size is a mistake, such as a number of gigabytes without its unit.
const SMALLEST_SIZE: u64 = 1000;

/// Reads a time limit such as `90s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text)
        .ok()
        .filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| format!("`{text}` is not a time limit such as 90s, 30m or 2h"))
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    from_text(deserializer, parse_duration)
}

pub(super) fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    from_text(deserializer, |text| {
        let size = text
            .trim()
            .parse()
            .ok()
            .map(|ByteSize(bytes)| bytes)
            .filter(|&bytes| bytes >= SMALLEST_SIZE);
        size.ok_or_else(|| format!("`{text}` is not a size such as \"500 MB\" or \"8 GiB\""))
    })
}

pub(super) fn money<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Money>, D::Error> {
    let money = Money::from_usd(f64::deserialize(deserializer)?);
    money
        .map(Some)
        .ok_or_else(|| de::Error::custom("a budget must be more than zero"))
}

fn from_text<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    parse(
        &value
            .as_str()
            .map_or_else(|| value.to_string(), String::from),
    )
    .map(Some)
    .map_err(de::Error::custom)
}
