//! Counts what is going on, so that the supervisor knows when it is idle.

use std::time::Duration;

use tokio::sync::watch;

#[derive(Debug, Clone, Default)]
pub struct Activity(watch::Sender<usize>);

/// One thing going on, until it is dropped.
#[derive(Debug)]
pub struct Busy(Activity);

impl Activity {
    pub fn begin(&self) -> Busy {
        self.0.send_modify(|count| *count += 1);
        Busy(self.clone())
    }

    pub fn is_idle(&self) -> bool {
        self.count() == 0
    }

    pub fn count(&self) -> usize {
        *self.0.borrow()
    }

    pub async fn idle(&self) {
        let _ = self.0.subscribe().wait_for(|count| *count == 0).await;
    }

    /// Returns once nothing at all has gone on for `period`.
    pub async fn idle_for(&self, period: Duration) {
        loop {
            self.idle().await;
            if tokio::time::timeout(period, self.0.subscribe().changed())
                .await
                .is_err()
                && self.is_idle()
            {
                return;
            }
        }
    }

    pub async fn busy(&self) {
        let _ = self.0.subscribe().wait_for(|count| *count > 0).await;
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}
