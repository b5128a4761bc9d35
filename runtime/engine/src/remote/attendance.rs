//! Attends to a worker that runs on a node, as its own gateway and sandbox would here.

use std::net::SocketAddr;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use proctor_fleet::{Inbox, Reply};
use proctor_kernel::Reason;
use proctor_sandbox::confine::{Exit, Stream};
use proctor_workers::gateway::{
    Amount, Charge, Exhausted, Funds, Ledger, Meter, Notice, Reservation,
};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::Lease;
use super::protocol::{Call, Duty, Order};
use super::tunnel::Tunnels;

/// What a node has drawn. However its lease ends, the budgets get back only what is known to be unspent.
struct Book<'a> {
    meter: &'a Meter,
    funds: &'a Funds,
    model: String,
    held: Amount,
    settled: Amount,
    /// Of what is settled, the part that the task has been charged.
    charged: Amount,
}

impl Lease {
    /// `bridge` is where the attempt's MCP server listens.
    pub(crate) async fn attend(
        &self,
        duty: Duty,
        mut calls: Inbox<Call>,
        (meter, funds): (&Meter, &Funds),
        (bridge, stop): (SocketAddr, &CancellationToken),
        on_line: impl Fn(Stream, &str),
    ) -> Result<Exit, Reason> {
        let (model, nothing) = (
            duty.worker.model.clone().unwrap_or_default(),
            Amount::default(),
        );
        let mut book = Book {
            meter,
            funds,
            model,
            held: nothing,
            settled: nothing,
            charged: nothing,
        };
        let (mut reserving, mut pauses, mut is_stopping) =
            (FuturesUnordered::new(), FuturesUnordered::new(), false);
        let mut tunnels = Tunnels::new(self.link.clone(), Order::Bridge);
        self.link.tell(Order::Work(duty.into()));
        loop {
            let (call, reply) = tokio::select! {
                call = calls.next() => call.map_err(|_| self.lost())?,
                Some((outcome, reply)) = reserving.next() => {
                    book.grant(outcome, reply);
                    continue;
                }
                Some(()) = pauses.next() => continue,
                () = stop.cancelled(), if !is_stopping => {
                    is_stopping = true;
                    self.link.tell(Order::Stop);
                    continue;
                }
            };
            meter.pulse.beat();
            match call {
                Call::Printed(stream, line) => on_line(stream, &line),
                Call::Bridge(flow) => {
                    tunnels.deliver_or_open(flow, reply, TcpStream::connect(bridge))
                }
                Call::Reserves(demand) => {
                    reserving.push(async move { (funds.reserve(demand).await, reply) })
                }
                Call::Settles(reservation, cost) => {
                    book.settle(reservation.map_or(nothing, |own| own.amount), cost)
                }
                Call::Notices(notice) => {
                    match &notice {
                        Notice::Charged(charge) => book.charged = book.charged.plus(charge.amount),
                        &Notice::RateLimited {
                            length,
                            is_held: true,
                            ..
                        } => pauses.push(async move {
                            let _clock_stopped = meter.pulse.hold();
                            tokio::time::sleep(length).await;
                        }),
                        _ => {}
                    }
                    (meter.notify)(notice);
                }
                Call::Exited(exit) => {
                    book.settle(book.held, nothing);
                    return match exit {
                        Ok(Exit::Stopped) if !is_stopping => Err(self.lost()),
                        exit => exit,
                    };
                }
                _ => {}
            }
        }
    }
}

impl Book<'_> {
    fn grant(&mut self, outcome: Result<Reservation, Exhausted>, reply: Reply) {
        if let Ok(reservation) = &outcome {
            self.held = self.held.plus(reservation.amount);
            self.expose();
        }
        reply.send(&outcome);
    }

    fn settle(&mut self, reserved: Amount, cost: Amount) {
        let rest = self.held.minus(reserved);
        self.funds.settle(
            Some(Reservation {
                output: 0,
                amount: self.held.minus(rest),
            }),
            cost,
        );
        (self.held, self.settled) = (rest, self.settled.plus(cost));
        self.expose();
    }

    /// A node's calls go on when the supervisor dies, so each counts in full.
    fn expose(&self) {
        (self.meter.notify)(Notice::Exposure(self.settled.plus(self.held)));
    }
}

impl Drop for Book<'_> {
    fn drop(&mut self) {
        self.settle(self.held, self.held);
        let amount = self.settled.minus(self.charged);
        if amount != Amount::default() {
            (self.meter.notify)(Notice::Charged(Charge {
                model: self.model.clone(),
                amount,
                estimated: true,
                reported: false,
            }));
        }
    }
}
