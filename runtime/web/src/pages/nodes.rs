//! The machines that work for this supervisor.

use maud::html;

use crate::failure::Result;
use crate::layout::Page;
use crate::parts::{chip, empty, meter, plain};
use crate::visit::Visit;

pub(crate) async fn show(visit: Visit) -> Result {
    let nodes = visit.engine.nodes().unwrap_or_default();
    Ok(Page::live("Nodes", "/nodes").render(&visit, html! {
        div.narrow-page {
            h1 { "Nodes" }
            @if nodes.is_empty() {
                (empty("No node is there", html! { "Start one with " code { "proctor node --nats URL --pool NAME" } "." }))
            }
            @for pool in nodes.chunk_by(|one, other| one.pool == other.pool) {
                section.panel {
                    header { h2 { code { (plain(&pool[0].pool)) } } }
                    @for node in pool {
                        div.line {
                            span.slot { @if node.is_draining { (chip("warn", "draining")) } @else { (chip("good", "ready")) } }
                            span.wide { (plain(&node.name)) }
                            span.faint { (node.workers) " of " (node.slots) " workers" }
                            (meter("Workers", node.workers.into(), node.slots.into()))
                        }
                    }
                }
            }
        }
    }))
}
