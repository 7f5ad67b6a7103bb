//! Reading and writing the sockets, and following up on what the connections make of it.

use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, Shutdown};
use verbatim_capture::StreamRecorder;
use verbatim_proto::Time;
use verbatim_proto::iwarp::Event;
use verbatim_wire::iwarp::Fault;

use super::{POLLED_MOST, Stream, Watch, socket};
use crate::engine::Engine;
use crate::local::{Name, PAYLOAD_MOST};
use crate::memory::ProgramMemory;
use crate::system;

const BUFFER_LENGTH: usize = 256 * 1024;

/// How often silent peers are looked for, while any owes bytes.
pub(super) const TICK: Duration = Duration::from_millis(500);

/// The rest between tries at a port where nothing listens.
const REST: Duration = Duration::from_millis(5);

impl Stream {
    /// Says whether any bytes left.
    fn write(&mut self) -> bool {
        let output = self.connection.output();
        if output.is_empty() || self.is_resting() || self.error.is_some() {
            return false;
        }
        // Until a request can leave, it may yet change.
        if self.dial.is_none() || net::getpeername(&self.socket).is_ok() {
            self.recorder.iter_mut().for_each(|recorder| recorder.sending(output));
        }
        match net::send(&self.socket, output, SendFlags::NOSIGNAL) {
            Ok(count) => {
                self.recorder.iter_mut().for_each(|it| it.sent(&output[..count]));
                self.connection.note_written(count);
                self.dial = None;
                return true;
            }
            Err(Errno::AGAIN) => {}
            // What the peer sent before it went, such as a terminate message, is still to be read.
            Err(Errno::PIPE | Errno::CONNRESET) if self.dial.is_none() => {}
            Err(errno) => self.error = Some(errno),
        }
        false
    }
}

impl Engine {
    /// Attends to a socket. To be called on the progress thread.
    pub fn on_stream(&mut self, key: usize) {
        let streams = &mut self.fabric.intake.streams;
        let Some(stream) = streams.table.get(key) else { return };
        let uses_ring = stream.ring().is_some();
        streams.make_due(key);
        if !uses_ring {
            streams.make_busy(key);
        } else if self.read_stream(key) {
            self.fabric.intake.streams.watch_anew(key);
        }
    }

    /// Reads the busy sockets, and says whether anything came.
    #[inline(never)]
    pub fn step_streams(&mut self) -> bool {
        let mut found = false;
        for index in (0..self.fabric.intake.streams.busy.len()).rev() {
            let streams = &mut self.fabric.intake.streams;
            let key = streams.busy[index];
            let uses_ring = streams.table[key].ring().is_some();
            if !streams.table[key].connection.output().is_empty() {
                streams.make_due(key);
            }
            if !uses_ring && self.read_stream(key) {
                self.fabric.intake.streams.make_busy(key);
                found = true;
            } else if uses_ring || index >= POLLED_MOST {
                self.fabric.intake.streams.make_idle(index);
            }
        }
        if !found && self.fabric.intake.streams.has_due() {
            self.settle();
        }
        found
    }

    /// Reads once, and says whether that brought anything.
    fn read_stream(&mut self, key: usize) -> bool {
        let streams = &mut self.fabric.intake.streams;
        if streams.table[key].is_resting() {
            return false;
        }
        let mut buffer = std::mem::take(&mut streams.buffer);
        buffer.clear();
        buffer.reserve(BUFFER_LENGTH);
        let (socket, room) =
            (&streams.table[key].socket, rustix::buffer::spare_capacity(&mut buffer));
        let read = net::recv(socket, room, RecvFlags::empty()).map(|(count, _)| count);
        let found = read != Err(Errno::AGAIN);
        if found {
            if streams.table[key].ring().is_some() {
                // The end of a connection must not overtake its segments.
                self.drain_rings();
            }
            let streams = &mut self.fabric.intake.streams;
            let stream = &mut streams.table[key];
            match read {
                Ok(0) => stream.connection.on_end_of_stream(&mut self.adapter),
                Ok(_) => {
                    stream.recorder.iter_mut().for_each(|recorder| recorder.received(&buffer));
                    stream.connection.receive(&buffer, &mut self.adapter, &mut ProgramMemory);
                }
                Err(errno) => _ = stream.error.get_or_insert(errno),
            }
            streams.make_due(key);
        }
        self.fabric.intake.streams.buffer = buffer;
        found
    }

    fn drain_rings(&mut self) {
        self.fabric.local.catch_up(&mut self.random, &self.reporter);
        let mut receive = || self.fabric.receive(&mut self.adapter, &mut self.cm, &mut self.xrc);
        let _ = (0..crate::cm::STEPS_TO_DRAIN).all(|_| receive());
        if self.cm.has_input {
            self.drive_cm();
        }
    }

    /// Writes what connections have to send, completes it, and hands on their events.
    #[inline(never)]
    pub fn settle_streams(&mut self) {
        // A failure must be known as one before its queue pair is found to have stopped.
        if self.adapter.has_events() {
            self.dispatch_events();
        }
        while let Some(key) = self.fabric.intake.streams.due.pop() {
            self.fabric.intake.streams.table[key].is_due = false;
            self.settle_stream(key);
        }
    }

    fn settle_stream(&mut self, key: usize) {
        let stream = &mut self.fabric.intake.streams.table[key];
        if let (Some(file), None) = (&self.capture, &stream.recorder) {
            let local = socket::local_address(&stream.socket).unwrap_or(stream.local);
            stream.recorder = Some(StreamRecorder::new(file.clone(), local, stream.remote));
        }
        let mut wrote = stream.write();
        stream.connection.settle(&mut self.adapter, &mut ProgramMemory);
        if let Some(errno) = stream.error {
            self.on_stream_error(key, errno);
        }
        while let Some(event) = self.fabric.intake.streams.table[key].connection.poll_event() {
            self.on_stream_event(key, event);
        }
        let streams = &mut self.fabric.intake.streams;
        let stream = &mut streams.table[key];
        if let Some(error) = stream.recorder.as_mut().and_then(StreamRecorder::take_failure) {
            self.reporter.say("capture", format_args!("{error}; packets are missing from it"));
        }
        if stream.qp.is_none() {
            wrote |= stream.write();
        }
        let (has_output, is_closing) =
            (!stream.connection.output().is_empty(), stream.connection.is_closing());
        if stream.connection.is_over() || is_closing && stream.dial.is_some() {
            streams.remove(key);
            return self.duty.wake_for(streams.deadline);
        }
        if is_closing && !has_output && !std::mem::replace(&mut stream.is_shut, true) {
            // Closing with unread bytes would reset the connection, and lose its last ones.
            let _ = net::shutdown(&stream.socket, Shutdown::Write);
        }
        let is_waiting = stream.connection.is_waiting();
        if has_output && stream.watch == Watch::Input {
            streams.watch(key);
        }
        if has_output && wrote {
            streams.make_busy(key);
        }
        if is_waiting && streams.deadline.is_none() {
            self.tick_streams_within(TICK);
        }
        if wrote {
            let now = system::now();
            // Writes take long enough to outlast a lease, and leave room for what waited.
            self.duty.renew(now);
            self.duty.wake_for(self.adapter.has_output().then_some(now));
        }
    }

    fn on_stream_error(&mut self, key: usize, errno: Errno) {
        let streams = &mut self.fabric.intake.streams;
        let stream = &mut streams.table[key];
        match &mut stream.dial {
            Some(dial) if errno == Errno::CONNREFUSED && system::now() < dial.until => {
                (dial.is_resting, stream.error) = (true, None);
                streams.unwatch(key);
                self.tick_streams_within(REST);
            }
            _ => {
                // A reset is how a program that exits with bytes unread closes.
                if errno != Errno::CONNRESET && stream.qp.is_some() {
                    stream.connection.abort(Fault::STREAM_LOST, &mut self.adapter);
                }
                stream.connection.on_end_of_stream(&mut self.adapter);
            }
        }
    }

    fn on_stream_event(&mut self, key: usize, event: Event) {
        let streams = &mut self.fabric.intake.streams;
        let stream = &mut streams.table[key];
        let (local, remote) = (stream.local, stream.remote);
        match (event, stream.id) {
            (Event::Requested(greeting), _) => {
                let index = stream.listener;
                let listener = index.map(|index| streams.listeners[index].id);
                match self.raise_stream_request(listener, (local, remote), greeting) {
                    Ok(id) => {
                        let streams = &mut self.fabric.intake.streams;
                        streams.table[key].id = Some(id);
                        streams.by_id.insert(id, key);
                        if let Some(index) = index {
                            streams.listeners[index].requests.insert(id);
                        }
                    }
                    Err(data) => {
                        let _ = self.fabric.intake.streams.table[key].connection.reject(&data);
                    }
                }
            }
            (Event::Established(greeting), id) => {
                stream.local = socket::local_address(&stream.socket).unwrap_or(local);
                stream.qp = stream.connection.qp();
                streams.by_qp.extend(stream.qp.map(|qp| (qp, key)));
                if let Some(peer) = stream.ring() {
                    stream.segment = PAYLOAD_MOST as u32;
                    if self.fabric.local.probe(Name::of_qp(peer)).is_err() {
                        stream.connection.abort(Fault::LOCAL_FAILURE, &mut self.adapter);
                    }
                } else if !self.port.is_local(remote.ip().into()) {
                    stream.segment = socket::segment_size(&stream.socket);
                    if greeting.is_some() {
                        stream.connection.remind_peer();
                    }
                }
                let local = stream.local;
                id.into_iter()
                    .for_each(|id| self.raise_stream_opening(id, local, greeting.clone()));
            }
            (Event::Refused(why), Some(id)) => {
                let errno = stream.error;
                self.raise_stream_refusal(id, remote, why, errno);
            }
            (Event::Refused(_), None) => {}
            (Event::Terminated { fault, by_peer, cause }, _) => {
                let who = if by_peer { "the peer" } else { "this end" };
                let more = cause.map(|cause| format!(": {cause}"));
                // The advice for a missing receive is RoCE's.
                let more = more.filter(|_| fault != Fault::NO_BUFFER).unwrap_or_default();
                let line = format_args!(
                    "{who} terminated the iWARP connection with {remote}: {fault}{more}"
                );
                self.reporter.say(("terminated", fault), line);
            }
            (Event::Closed, id) => {
                stream.qp.take().map(|qp| streams.by_qp.remove(&qp));
                id.into_iter().for_each(|id| self.raise_stream_closing(id));
            }
        }
    }

    pub(super) fn tick_streams_within(&mut self, wait: Duration) {
        let (deadline, time) = (&mut self.fabric.intake.streams.deadline, system::now() + wait);
        *deadline = Some(deadline.map_or(time, |earlier| earlier.min(time)));
        self.duty.wake_for(*deadline);
    }

    /// Tries again what was put off, and gives up on silent peers.
    #[cold]
    pub fn tick_streams(&mut self, now: Time) {
        let streams = &mut self.fabric.intake.streams;
        streams.deadline = None;
        let behind = streams.listeners.iter().filter(|(_, listener)| listener.is_behind);
        let behind: Vec<_> = behind.map(|(index, _)| index).collect();
        let waiting = streams.table.iter().filter(|(_, stream)| stream.connection.is_waiting());
        for key in waiting.map(|(key, _)| key).collect::<Vec<_>>() {
            let streams = &mut self.fabric.intake.streams;
            streams.make_due(key);
            let stream = &mut streams.table[key];
            stream.connection.on_tick(now, &mut self.adapter);
            if let Some(dial) = stream.dial.as_mut().filter(|dial| dial.is_resting) {
                dial.is_resting = false;
                match socket::connect(stream.local, stream.remote, dial.traffic_class) {
                    Ok(socket) => (stream.socket, stream.recorder) = (socket, None),
                    Err(errno) => stream.error = Some(errno),
                }
                streams.watch(key);
                self.offer_shared_memory(key);
            }
        }
        behind.into_iter().for_each(|index| self.on_stream_listener(index));
        self.settle();
    }
}
