//! A preloaded `gettimeofday` that runs fast, built by `build.rs`.
//!
//! perftest spins on this call for a fifth of a second, once or twice for every message size, to
//! time the processor's clock; that is nearly all of a short run. Only its printed figures depend
//! on the result, and verbatim uses other clocks.

use std::ffi::{c_int, c_long, c_void};
use std::time::{SystemTime, UNIX_EPOCH};

const SPEED: u128 = 25;

/// # Safety
///
/// `time` must point to a `struct timeval`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gettimeofday(time: *mut [c_long; 2], _zone: *mut c_void) -> c_int {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let microseconds = now.as_nanos() * SPEED / 1000;
    let fields = [microseconds / 1_000_000, microseconds % 1_000_000];
    // SAFETY: the caller's contract.
    unsafe { time.write(fields.map(|field| field as c_long)) };
    0
}
