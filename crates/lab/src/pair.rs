//! A server and its client, run to their end.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::process::poll;
use crate::{Host, Output, PATIENCE, Place, Port, Running, words};

/// Two command lines. In their words, `{port}` becomes a free port and `{server}` the server's address.
#[derive(Clone)]
pub struct Pair {
    pub server: Vec<String>,
    pub client: Vec<String>,
    /// Whether the server is ready for its client on the given port.
    pub ready: fn(&Running, u16) -> bool,
    pub time_limit: Duration,
}

/// Where the two sides run.
#[derive(Clone)]
pub struct Setup {
    pub server: Place,
    pub client: Place,
    /// How the client names the server.
    pub address: IpAddr,
}

/// What both sides printed.
pub struct Outcome {
    pub server: Output,
    pub client: Output,
}

impl Setup {
    /// Both sides in the same place, meeting on loopback.
    pub fn both(place: Place) -> Self {
        Self { server: place.clone(), client: place, address: Ipv4Addr::LOCALHOST.into() }
    }

    /// The same sides on two hosts, or twice the same one.
    pub fn between(&self, server: &Host, client: &Host) -> Self {
        let address = server.ipv4().into();
        Self { server: self.server.on(server), client: self.client.on(client), address }
    }
}

impl Pair {
    pub fn new(server: Vec<String>, client: Vec<String>) -> Self {
        Self { server, client, ready: Running::listens_on, time_limit: PATIENCE }
    }

    /// The usual convention: both take `-p PORT`, and the client also names the server.
    pub fn symmetric(mut line: Vec<String>) -> Self {
        line.extend(words("-p {port}"));
        Self::new(line.clone(), [line, words("{server}")].concat())
    }

    /// Starts the server, and the client once the server is ready. Gives them in that order.
    pub fn start(&self, setup: &Setup, port: &Port) -> Result<[Running; 2]> {
        let fill = |line: &[String]| -> Vec<String> {
            let (port, address) = (port.number.to_string(), setup.address.to_string());
            line.iter()
                .map(|word| word.replace("{port}", &port).replace("{server}", &address))
                .collect()
        };
        let mut server = setup.server.start(&fill(&self.server))?;
        match &setup.server.guest {
            Some(guest) => guest.wait_for_listener(port.number).context(server.output()?)?,
            None => {
                server.wait_until("the server to listen", |it| (self.ready)(it, port.number))?
            }
        }
        Ok([server, setup.client.start(&fill(&self.client))?])
    }

    /// Fails, with both sides' output, unless both succeed in time.
    pub fn run(&self, setup: &Setup) -> Result<Outcome> {
        let mut outcome = self.run_to_end(setup)?;
        for _ in 0..3 {
            if outcome.linux_lost_exit_race(setup) {
                outcome = self.run_to_end(setup)?;
            }
        }
        ensure!(
            outcome.server.succeeded() && outcome.client.succeeded(),
            "a side failed\n{outcome}"
        );
        Ok(outcome)
    }

    fn run_to_end(&self, setup: &Setup) -> Result<Outcome> {
        let port = Port::claim()?;
        let [mut server, mut client] = self.start(setup, &port)?;
        let in_time = poll(self.time_limit, || {
            let statuses = [server.status()?, client.status()?];
            let failed = statuses.iter().flatten().any(|status| !status.success());
            Ok(failed || statuses.iter().all(Option::is_some))
        })?;
        // The survivor of a failure often has the explanation, and prints it as it ends.
        poll(Duration::from_secs(1), || Ok(server.status()?.and(client.status()?).is_some()))?;
        let outcome = Outcome { server: server.output()?, client: client.output()? };
        ensure!(in_time, "no end after {:?}\n{outcome}", self.time_limit);
        Ok(outcome)
    }
}

impl Outcome {
    /// rping closes its event channel while a thread still reads it, and on Linux's own librdmacm
    /// that thread may then end the program with an error. The side under test is never excused.
    fn linux_lost_exit_race(&self, setup: &Setup) -> bool {
        let lost = |place: &Place, side: &Output, other: &Output| {
            place.guest.is_some()
                && !side.succeeded()
                && side.mentions("rdma_get_cm_event: Bad file descriptor")
                && other.succeeded()
        };
        lost(&setup.server, &self.server, &self.client)
            || lost(&setup.client, &self.client, &self.server)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.server, self.client)
    }
}
