//! What each host does with packets, timers and events: the device's part.

use verbatim_proto::cm::{Config, Gsi, Manager, Signal};
use verbatim_proto::{Event, Medium, Time};
use verbatim_wire::Header;
use verbatim_wire::mad::GSI_QP;

use super::link::HostLink;
use super::{Bug, Due, Host, Packet, Parcel, Wake, World, bring_forward};
use crate::Mark;

impl World {
    /// Gives a host a connection manager, whose queue pair loses signals with this probability.
    pub fn start_manager(&mut self, host: usize, signal_loss: f64) {
        let first = (host as u32 + 1) << 16;
        let config =
            Config { guid: first.into(), comm_ids: first..=first + 0xffff, seed: self.dice.word() };
        let (mut gsi, mut dice) = (Gsi::new(Manager::new(config)), self.dice.fork());
        gsi.watchdog = self.bug != Some(Bug::HasNoWatchdog);
        gsi.saboteur = Some(Box::new(move |_| dice.chance(signal_loss)));
        self.hosts[host].gsi = Some(Box::new(gsi));
    }

    /// The manager that [`World::start_manager`] gave a host, for a call.
    pub fn manager(&mut self, host: usize) -> &mut Manager {
        self.serve_at(host, self.now);
        &mut self.hosts[host].gsi.as_mut().expect("the host has a manager").manager
    }

    pub(super) fn take(&mut self, mut parcel: Parcel<Packet>) {
        let (host, header) = (parcel.to, parcel.packet.header);
        if let (Some(Bug::CorruptsPayloads), [_, .., last]) =
            (self.bug, &mut parcel.packet.payload[..])
        {
            *last ^= 1;
        }
        let Host { adapter, gsi, .. } = &mut self.hosts[host];
        adapter.set_time(self.now);
        let fate = match gsi {
            Some(gsi) if header.dest_qp == GSI_QP => {
                gsi.receive(self.now, &parcel.packet.incoming())
            }
            _ => parcel.packet.deliver(adapter, &mut self.memories[host]),
        };
        self.log.note_arrival(self.now, &parcel, fate);
        if fate.is_ok() && header.has(Header::WANTS_GRANT) {
            let grant = adapter.grant(header.dest_qp, header.key);
            self.grants[host].extend(grant.map(|grant| (header.dest_qp, header.key, grant)));
        }
        if parcel.congested && header.opcode.is_reliable() && !parcel.packet.payload.is_empty() {
            self.with_link(host, |it, link| it.adapter.notify_congestion(header.dest_qp, link));
        }
        self.take_events(host);
        self.serve_soon(host);
    }

    pub(super) fn serve_soon(&mut self, host: usize) {
        let at = self.now + self.dice.duration(self.lag_max);
        self.serve_at(host, at);
    }

    pub(super) fn serve_at(&mut self, host: usize, at: Time) {
        if bring_forward(&mut self.hosts[host].service_at, at) {
            self.agenda.add(at, Due::Service(host));
        }
    }

    /// A driver's round: timers, then whatever can be sent.
    pub(super) fn serve(&mut self, host: usize) {
        let (now, bug) = (self.now, self.bug);
        let unfinished = self.with_link(host, |Host { adapter, gsi, .. }, link| {
            gsi.iter_mut().for_each(|gsi| gsi.drive(now, link, |_| Medium::default()));
            match bug {
                Some(Bug::NeverRunsTimers) => {}
                Some(Bug::RushesTimers) => adapter.advance(Time(now.0.saturating_mul(1 << 20))),
                _ => adapter.advance(now),
            }
            adapter.transmit(link)
        });
        let keeps_time = !matches!(bug, Some(Bug::NeverRunsTimers | Bug::RushesTimers));
        let mut deadline = self.hosts[host].adapter.deadline().filter(|_| keeps_time);
        if let Some(gsi) = &mut self.hosts[host].gsi {
            deadline = deadline.into_iter().chain(gsi.deadline()).min();
            if let Some(signal) = gsi.poll_restart() {
                self.log.say(now, format_args!("host {host} restarts queue pair 1: lost {signal}"));
                self.log.marks.note(match signal {
                    Signal::Doorbell => Mark::DoorbellLost,
                    Signal::Interrupt => Mark::InterruptLost,
                    Signal::Completion => Mark::CompletionLost,
                });
            }
            while let Some(event) = gsi.manager.poll_event() {
                self.log.say(now, format_args!("host {host}: {event:?}"));
                self.wakes.push_back((host, Wake::Connection(event)));
            }
        }
        if let Some(at) = if unfinished { Some(now) } else { deadline } {
            self.serve_at(host, at.max(now));
        }
    }

    pub(super) fn with_link<T>(
        &mut self,
        host: usize,
        call: impl FnOnce(&mut Host, &mut HostLink<'_>) -> T,
    ) -> T {
        // Before the peer hears of an error, direct copies are shut out.
        self.take_events(host);
        let Self { now, network, memories, grants, log, hosts, .. } = self;
        hosts[host].adapter.set_time(*now);
        let result = call(
            &mut hosts[host],
            &mut HostLink { now: *now, host, network, memories, grants, log },
        );
        self.take_events(host);
        result
    }

    pub(super) fn take_events(&mut self, host: usize) {
        while let Some(event) = self.hosts[host].adapter.next_event() {
            self.log.say(self.now, format_args!("host {host}: {event:?}"));
            if event != Event::Revoke {
                self.wakes.push_back((host, Wake::Event(event)));
            } else if self.bug != Some(Bug::KeepsGrants) {
                self.grants[host].clear();
                self.log.marks.note(Mark::GrantRevoked);
            }
        }
    }
}
