//! The supervisor's side of work on a [node](crate::node). A node runs one worker or one check at a time for
//! each lease, and decides nothing: budgets, clocks, the board and the verdict stay here.

mod attendance;
mod bench;
mod lease;
pub(crate) mod protocol;
pub(crate) mod tunnel;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use bench::RemoteBench;
pub(crate) use lease::{Lease, Pool};
use proctor_fleet::{Fleet, is_pool_name};
pub(crate) use protocol::{Call, Duty};

use crate::Problem;
use crate::site::Site;

pub(crate) fn fleet(site: &Site) -> Result<&Arc<Fleet>, Problem> {
    site.fleet.as_ref().ok_or_else(|| {
        Problem::invalid("a pool needs a supervisor that is connected to NATS")
            .hint("proctor stop, and then proctor serve --nats URL")
    })
}

pub(crate) fn check_name(pool: &str) -> Result<(), Problem> {
    is_pool_name(pool).then_some(()).ok_or_else(|| {
        Problem::invalid(format!("`{pool}` cannot name a pool"))
            .hint("use up to 64 letters, digits, - and _")
    })
}

pub(crate) fn check_pool(
    site: &Site,
    pool: &str,
    has_files_elsewhere: bool,
) -> Result<(), Problem> {
    check_name(pool)?;
    if has_files_elsewhere {
        return Err(
            Problem::invalid("submodules and Git LFS files do not travel to nodes")
                .hint("run it without --pool"),
        );
    }
    fleet(site).map(drop)
}

/// Moves code again, for about as long as a lease, while the object store is away or loses it.
pub(crate) async fn persist<T, F: Future<Output = proctor_fleet::Result<T>>>(
    transfer: impl Fn() -> F,
) -> std::io::Result<T> {
    for pause in [1, 2, 4, 8, 16].map(Duration::from_secs) {
        match transfer().await {
            Err(error) if !matches!(error, proctor_fleet::Error::Lost) => {
                tokio::time::sleep(pause).await
            }
            result => return result.map_err(std::io::Error::other),
        }
    }
    transfer().await.map_err(std::io::Error::other)
}
