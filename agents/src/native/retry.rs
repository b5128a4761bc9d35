//! When a call to a model is tried again.

use std::time::Duration;

const TRIES: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// The gateway holds a call through any longer rate limit, or sets the attempt aside.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

/// Why a try did not succeed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Setback {
    /// Absent if the connection failed.
    pub(super) status: Option<u16>,
    pub(super) retry_after: Option<Duration>,
    /// The server's own word, from `x-should-retry`.
    pub(super) should_retry: Option<bool>,
}

/// How long to wait after the try with this number, which counts from 1. `jitter` is from 0 to 1.
pub(super) fn pause(tries: u32, setback: Setback, jitter: f64) -> Option<Duration> {
    let may_pass = setback.should_retry.unwrap_or(matches!(
        setback.status,
        None | Some(408 | 409 | 429 | 500..)
    ));
    let backoff = || (FIRST_PAUSE * 2_u32.pow(tries - 1)).mul_f64(0.5 + jitter / 2.0);
    (may_pass && tries < TRIES)
        .then(|| setback.retry_after.unwrap_or_else(backoff))
        .filter(|pause| *pause <= LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn six_tries_back_off_unless_the_server_says_otherwise() {
        let with = |status| Setback {
            status: Some(status),
            ..Setback::default()
        };
        let pauses = |setback, jitter| {
            Vec::from_iter(
                (1..)
                    .map_while(|tries| pause(tries, setback, jitter))
                    .map(|pause| pause.as_millis()),
            )
        };
        assert_eq!(pauses(with(529), 1.0), [500, 1000, 2000, 4000, 8000]);
        assert_eq!(
            pauses(Setback::default(), 0.0),
            [250, 500, 1000, 2000, 4000]
        );
        assert_eq!(
            pauses(
                Setback {
                    retry_after: Some(Duration::from_secs(7)),
                    ..with(429)
                },
                0.3
            ),
            [7000; 5]
        );
        for setback in [
            with(400),
            with(401),
            Setback {
                should_retry: Some(false),
                ..with(429)
            },
        ] {
            assert_eq!(pauses(setback, 0.5), []);
        }
    }
}
