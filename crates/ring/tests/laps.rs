//! Random record sizes over many laps, with payloads that imitate tags.
#![cfg(not(loom))]

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use verbatim_ring::{Control, Line, Reader, Ring, Writer};

const LINES: usize = 16;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// A step of 0 reads a record, and any other writes one of that many lines.
    #[test]
    fn the_reader_sees_just_what_was_written(
        steps in prop::collection::vec(prop_oneof![4 => Just(0), 3 => Just(1), 1 => 2..6usize], 0..400),
    ) {
        let (control, lines) = (Control::default(), <[Line; LINES + 5]>::default());
        let ring = Ring::<LINES> { control: &control, lines: &lines };
        let (mut writer, mut reader, mut sent) = (Writer::default(), Reader::default(), VecDeque::new());
        for (serial, step) in steps.into_iter().enumerate() {
            if step == 0 {
                prop_assert_eq!(reader.peek(ring), sent.front().map(|&(size, _)| size as u32));
                if let Some((size, serial)) = sent.pop_front() {
                    for line in reader.record(ring, size).unwrap() {
                        prop_assert_eq!(line.0[1].load(Relaxed), serial);
                    }
                    reader.advance(size);
                    reader.release(ring);
                }
            } else if let Some(record) = writer.reserve(ring, step, 0) {
                for (line, position) in record.iter().zip(writer.position()..) {
                    line.0[0].store(((position + LINES as u64) | 1 << 31) << 32, Relaxed);
                    line.0[1].store(serial as u64, Relaxed);
                }
                writer.publish(ring, step, step as u32);
                sent.push_back((step, serial as u64));
            } else {
                prop_assert!(sent.iter().map(|&(size, _)| size).sum::<usize>() + step >= LINES);
            }
        }
    }
}
