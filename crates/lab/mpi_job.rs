//! An Open MPI program, built by `build.rs`. It checks the data that point-to-point, collective and
//! one-sided calls move; given a count, it times that many round trips of 8 bytes instead.
//!
//! It loads the library when it runs, so building needs no MPI. An MPI error ends the job.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::time::Instant;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> Handle;
    fn dlsym(library: Handle, name: *const c_char) -> Handle;
}

type Handle = *mut c_void;

const IGNORED: Handle = null_mut();

/// In words: inline, eager and rendezvous messages.
const LENGTHS: [usize; 3] = [1, 500, 100_000];

fn symbol(name: &CStr) -> Handle {
    const NOW_AND_GLOBAL: c_int = 0x102;
    // SAFETY: both names are C strings.
    let found = unsafe { dlsym(dlopen(c"libmpi.so.40".as_ptr(), NOW_AND_GLOBAL), name.as_ptr()) };
    assert!(!found.is_null(), "Open MPI's libmpi.so.40 is missing, or lacks {name:?}");
    found
}

/// Calls a function with integers and pointers, each of which travels as a word.
macro_rules! mpi {
    ($name:literal $(, $argument:expr)*) => {{
        static FOUND: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| symbol($name) as usize);
        let call: unsafe extern "C" fn($(mpi!(@word $argument)),*) -> c_int;
        let mut words = [$($argument as usize,)* 0].into_iter();
        let mut _next = || words.next().unwrap_or(0);
        // SAFETY: each use gives the arguments that the standard lists, with buffers that are long enough.
        let status = unsafe {
            call = std::mem::transmute_copy(&*FOUND);
            call($(mpi!(@next _next $argument)),*)
        };
        assert_eq!(status, 0, "{:?}", $name);
    }};
    (@word $argument:expr) => { usize };
    (@next $next:ident $argument:expr) => { $next() };
}

struct Job {
    world: Handle,
    word: Handle,
    sum: Handle,
    rank: usize,
    size: usize,
}

/// What a rank sends, different at every place.
fn pattern(rank: usize, length: usize) -> Vec<u64> {
    (0..length).map(|at| ((rank + 1) << 40 | length << 20 | at) as u64).collect()
}

impl Job {
    fn start() -> Self {
        let (world, mut rank, mut size) = (symbol(c"ompi_mpi_comm_world"), 0 as c_int, 0 as c_int);
        mpi!(c"MPI_Init", null::<c_int>(), null::<c_char>());
        mpi!(c"MPI_Comm_rank", world, &raw mut rank);
        mpi!(c"MPI_Comm_size", world, &raw mut size);
        let (word, sum) = (symbol(c"ompi_mpi_uint64_t"), symbol(c"ompi_mpi_op_sum"));
        Self { world, word, sum, rank: rank as usize, size: size as usize }
    }

    fn neighbours(&self) -> (usize, usize) {
        ((self.rank + self.size - 1) % self.size, (self.rank + 1) % self.size)
    }

    fn pass_round(&self, length: usize) {
        let (&Self { world, word, .. }, (left, right)) = (self, self.neighbours());
        let (own, mut got, mut request) = (pattern(self.rank, length), vec![0; length], IGNORED);
        mpi!(c"MPI_Irecv", got.as_mut_ptr(), length, word, left, 0, world, &raw mut request);
        mpi!(c"MPI_Send", own.as_ptr(), length, word, right, 0, world);
        mpi!(c"MPI_Wait", &raw mut request, IGNORED);
        assert!(got == pattern(left, length), "wrong data from MPI_Send");
    }

    fn collect(&self, length: usize) {
        let &Self { world, word, sum, rank, size } = self;
        let all: Vec<_> = (0..size).map(|rank| pattern(rank, length)).collect();
        let (own, mut got) = (&all[rank], vec![0; length * size]);
        mpi!(c"MPI_Allgather", own.as_ptr(), length, word, got.as_mut_ptr(), length, word, world);
        assert!(got == all.concat(), "wrong data from MPI_Allgather");
        mpi!(c"MPI_Allreduce", own.as_ptr(), got.as_mut_ptr(), length, word, sum, world);
        let total = |at: usize| all.iter().map(|part| part[at]).sum::<u64>();
        assert!((0..length).all(|at| got[at] == total(at)), "wrong data from MPI_Allreduce");
    }

    fn reach_across(&self, length: usize) {
        let (&Self { world, word, sum, rank, size }, (left, right)) = (self, self.neighbours());
        // A counter, and then the data.
        let (mut exposed, mut window) = (vec![0u64; 1 + length], IGNORED);
        let (own, mut got, mut before) = (pattern(rank, length), vec![0u64; length], 0u64);
        let (bytes, no_hints, one) = (8 * exposed.len(), symbol(c"ompi_mpi_info_null"), 1u64);
        mpi!(c"MPI_Win_create", exposed.as_mut_ptr(), bytes, 8, no_hints, world, &raw mut window);
        mpi!(c"MPI_Win_fence", 0, window);
        mpi!(c"MPI_Put", own.as_ptr(), length, word, right, 1, length, word, window);
        mpi!(c"MPI_Fetch_and_op", &raw const one, &raw mut before, word, 0, 0, sum, window);
        mpi!(c"MPI_Win_fence", 0, window);
        mpi!(c"MPI_Get", got.as_mut_ptr(), length, word, right, 1, length, word, window);
        mpi!(c"MPI_Win_fence", 0, window);
        mpi!(c"MPI_Win_free", &raw mut window);
        assert!(exposed[1..] == pattern(left, length), "wrong data from MPI_Put");
        assert!(got == own, "wrong data from MPI_Get");
        let count = if rank == 0 { size as u64 } else { 0 };
        assert!(exposed[0] == count && before < size as u64, "wrong count from MPI_Fetch_and_op");
    }

    /// Microseconds one way, between two ranks.
    fn latency(&self, count: u32) -> f64 {
        let (&Self { world, word, rank, .. }, start, mut message) = (self, Instant::now(), 0u64);
        for hop in 0..2 * count as usize {
            if hop % 2 == rank {
                mpi!(c"MPI_Send", &raw const message, 1, word, 1 - rank, 0, world);
            } else {
                mpi!(c"MPI_Recv", &raw mut message, 1, word, 1 - rank, 0, world, IGNORED);
            }
        }
        start.elapsed().as_secs_f64() * 1e6 / 2.0 / f64::from(count)
    }
}

fn main() {
    let job = Job::start();
    if let Some(count) = std::env::args().nth(1) {
        let count: u32 = count.parse().expect("the argument is a count");
        job.latency(count / 10);
        let latency = job.latency(count);
        if job.rank == 0 {
            println!("latency {latency}");
        }
    } else {
        for length in LENGTHS {
            job.pass_round(length);
            job.collect(length);
            job.reach_across(length);
        }
        println!("rank {} of {} is right", job.rank, job.size);
    }
    mpi!(c"MPI_Finalize");
}
