//! Every interleaving of a writer and a reader, under loom.
#![cfg(loom)]

use loom::sync::Arc;
use loom::sync::atomic::Ordering::Relaxed;
use loom::thread;
use verbatim_ring::{Attention, Control, Line, Reader, Ring, Writer};

const LINES: usize = 4;

#[derive(Default)]
struct Memory {
    control: Control,
    lines: [Line; LINES + 2],
}

impl Memory {
    fn ring(&self) -> Ring<'_, LINES> {
        Ring { control: &self.control, lines: &self.lines }
    }
}

fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

#[test]
fn records_arrive_whole_and_in_order_across_laps() {
    const SIZES: [usize; 4] = [2, 1, 2, 1];
    // The payload imitates the tag that its line will need on the next lap.
    let forged = |position: u64| (position + LINES as u64 | 1 << 31) << 32 | 99;
    loom::model(move || {
        let memory = Arc::new(Memory::default());
        let theirs = memory.clone();
        let writing = thread::spawn(move || {
            let (ring, mut writer) = (theirs.ring(), Writer::default());
            for (index, lines) in SIZES.into_iter().enumerate() {
                let record = retry(|| writer.reserve(ring, lines, 0));
                record[0].0[1].store(100 + index as u64, Relaxed);
                if let Some(second) = record.get(1) {
                    second.0[0].store(forged(writer.position() + 1), Relaxed);
                }
                writer.publish(ring, lines, lines as u32);
            }
        });
        let (ring, mut reader) = (memory.ring(), Reader::default());
        for (index, lines) in SIZES.into_iter().enumerate() {
            assert_eq!(retry(|| reader.peek(ring)), lines as u32);
            assert_eq!(
                reader.record(ring, lines).unwrap()[0].0[1].load(Relaxed),
                100 + index as u64
            );
            reader.advance(lines);
            reader.release(ring);
        }
        writing.join().unwrap();
        assert_eq!(reader.peek(ring), None);
    });
}

#[test]
fn a_reader_going_to_sleep_sees_the_record_or_is_woken() {
    loom::model(|| {
        let memory = Arc::new(Memory::default());
        let theirs = memory.clone();
        let writing = thread::spawn(move || {
            let (ring, mut writer) = (theirs.ring(), Writer::default());
            writer.reserve(ring, 1, 0).unwrap();
            writer.publish(ring, 1, 7);
            writer.must_wake(ring)
        });
        let (ring, reader) = (memory.ring(), Reader::default());
        reader.announce(ring, Attention::Asleep);
        let seen = reader.peek(ring).is_some();
        assert!(writing.join().unwrap() || seen);
    });
}

#[test]
fn each_sleep_draws_one_wake_up() {
    loom::model(|| {
        let memory = Arc::new(Memory::default());
        Reader::default().announce(memory.ring(), Attention::Asleep);
        let writer = Writer::default();
        assert_eq!([(); 2].map(|()| writer.must_wake(memory.ring())), [true, false]);
    });
}
