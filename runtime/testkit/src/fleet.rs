//! A real NATS server on loopback, and nodes that each have a state directory of their own.

use std::net::TcpListener;

use crate::{Outcome, Running, World};

/// A process that ends with its test.
#[derive(Debug)]
pub struct Daemon(Option<Running>);

#[derive(Debug)]
pub struct Nats {
    pub port: u16,
    flags: String,
    server: Option<Daemon>,
}

impl Daemon {
    pub fn id(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    #[track_caller]
    pub fn until(&mut self, text: &str) -> &str {
        self.0 = Some(self.0.take().unwrap().until(text));
        self.0.as_ref().unwrap().heard()
    }

    pub fn finish(mut self) -> Outcome {
        self.0.take().unwrap().finish()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.take().map(Running::kill);
    }
}

impl World {
    /// The script must end with `exec`.
    #[track_caller]
    pub fn daemon(&self, script: &str, ready: &str) -> Daemon {
        Daemon(Some(self.start_sh(script).until(ready)))
    }
}

impl Nats {
    pub fn start(world: &World, flags: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let mut nats = Self {
            port,
            flags: flags.into(),
            server: None,
        };
        nats.restart_empty(world);
        nats
    }

    /// Its log is `nats.log` in the world.
    pub fn restart_empty(&mut self, world: &World) {
        self.server = None;
        let (root, Self { port, flags, .. }) = (world.path(""), &self);
        let script = format!(
            "cd {}; rm -rf jetstream; : > nats.log; (until grep -q 'Server is ready' nats.log; do sleep 0.02; done; echo ready >&2) &
            PATH=$PATH:/usr/sbin exec nats-server -js -sd . -a 127.0.0.1 -p {port} -l nats.log {flags}",
            root.display()
        );
        self.server = Some(world.daemon(&script, "ready"));
    }

    pub fn supervisor(&self, world: &World) -> Daemon {
        world.daemon(
            &format!("exec proctor serve --nats=127.0.0.1:{}", self.port),
            "listening",
        )
    }

    /// The command of a node in the pool `farm`. Programs in `nodes/NAME/bin` are its alone.
    pub fn node_command(&self, world: &World, name: &str, jobs: usize) -> String {
        let (home, port) = (world.path("nodes").join(name), self.port);
        format!(
            "env PROCTOR_HOME={0}/state PATH={0}/bin:$PATH proctor node --nats=127.0.0.1:{port} --pool=farm --name={name} --jobs={jobs}",
            home.display()
        )
    }

    pub fn node(&self, world: &World, name: &str, jobs: usize) -> Daemon {
        world.daemon(
            &format!("exec {}", self.node_command(world, name, jobs)),
            "is ready",
        )
    }
}
