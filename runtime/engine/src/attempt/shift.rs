//! Watches over a worker while it runs: its time, its signs of life, and its checkpoints.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use humantime::format_duration;
use proctor_kernel::{Code, Patch, Reason, Report};
use proctor_sandbox::blocking;
use tokio_util::sync::CancellationToken;

use super::Desk;

/// Stops one worker, for a reason of the attempt's own. The first reason stands.
#[derive(Debug)]
pub(super) struct Brake {
    pub(super) stop: CancellationToken,
    reason: OnceLock<Reason>,
}

impl Brake {
    pub(super) fn under(stop: &CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            stop: stop.child_token(),
            reason: OnceLock::new(),
        })
    }

    pub(super) fn pull(&self, reason: Reason) {
        let _ = self.reason.set(reason);
        self.stop.cancel();
    }

    pub(super) fn reason(&self) -> Option<Reason> {
        self.reason.get().cloned()
    }
}

impl Desk {
    /// Watches until `over`, and returns the last checkpoint. `traffic` counts what a tunnel carries.
    pub(super) async fn watch(
        &self,
        traffic: &AtomicU64,
        over: &CancellationToken,
    ) -> Option<Patch> {
        tokio::join!(
            self.keep_checkpoints(over),
            over.run_until_cancelled(self.keep_time(traffic))
        )
        .0
    }

    async fn keep_time(&self, traffic: &AtomicU64) {
        let (limits, time_limit) = (&self.context.task.spec.limits, self.context.time_limit());
        let mut carried = 0;
        let reason = loop {
            if std::mem::replace(&mut carried, traffic.load(Ordering::Relaxed)) != carried {
                self.meter.pulse.beat();
            }
            let (time, quiet) = (
                time_limit.saturating_sub(self.meter.pulse.worked()),
                limits.silence.saturating_sub(self.meter.pulse.silence()),
            );
            if time.is_zero() {
                break if time_limit < limits.timeout {
                    Reason::new(
                        Code::TaskLimit,
                        format!(
                            "its workers have run for {} in all (`limits.task_time`)",
                            format_duration(limits.task_time)
                        ),
                    )
                } else {
                    Reason::new(
                        Code::TimedOut,
                        format!(
                            "the worker was still running after {}",
                            format_duration(time_limit)
                        ),
                    )
                };
            }
            if quiet.is_zero() {
                let silence = format_duration(limits.silence);
                break Reason::new(
                    Code::Stalled,
                    format!(
                        "the worker printed, called and changed nothing for {silence} (`limits.silence`)"
                    ),
                );
            }
            // The clock may be standing still.
            tokio::time::sleep(time.min(quiet).max(Duration::from_millis(20))).await;
        };
        self.brake.pull(reason);
    }

    /// A checkpoint that is under way is finished, so that it cannot move the ref after the final save.
    async fn keep_checkpoints(&self, over: &CancellationToken) -> Option<Patch> {
        let period = self
            .session
            .user
            .checkpoint_period()
            .min(self.context.task.spec.limits.silence / 2);
        let is_kept = self.role.can_write() && !self.context.is_consultation();
        let (mut last, mut seen) = (None::<Patch>, None);
        while over
            .run_until_cancelled(tokio::time::sleep(period))
            .await
            .is_some()
        {
            let (context, repo, base, unsaved, earlier) = (
                self.context.clone(),
                self.session.repo.clone(),
                self.base.clone(),
                self.unsaved.clone(),
                last.clone(),
            );
            let (files, saved) = blocking(move || {
                let files = Some(unsaved.fingerprint());
                (
                    files,
                    (files != seen && is_kept)
                        .then(|| context.checkpoint(&repo, &base, &unsaved, earlier.as_ref())),
                )
            })
            .await;
            if seen.is_some_and(|seen| Some(seen) != files) {
                self.meter.pulse.beat();
            }
            match saved {
                Some(Ok(Some(patch))) => {
                    self.meter.pulse.beat();
                    self.context.report(Report::Checkpointed(patch.clone()));
                    last = Some(patch);
                }
                // A file can change while git reads it. The next try may be luckier.
                Some(Err(error)) => {
                    tracing::info!("no checkpoint: {error}");
                    continue;
                }
                Some(Ok(None)) | None => {}
            }
            seen = files;
        }
        last
    }
}
