//! The calls of libc at which a thread may be cancelled.
//!
//! A cancellation unwinds, so the callers must hold no lock, have nothing to drop and not be inside
//! `catch_unwind`.

use libc::{addrinfo, c_char, c_int, c_void, fd_set, nfds_t, pollfd, timeval};

macro_rules! cancellation_points {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        /// # Safety
        /// As for libc's function, and as the module says.
        #[inline]
        pub unsafe fn $name($($argument: $type),*) $(-> $result)? {
            unsafe extern "C-unwind" {
                fn $name($($argument: $type),*) $(-> $result)?;
            }
            // Optimising across crates merges this declaration with libc's, which says that it
            // cannot unwind. Through a pointer that the optimiser cannot follow, ours holds.
            let call: unsafe extern "C-unwind" fn($($type),*) $(-> $result)? = $name;
            // SAFETY: the caller's promise.
            unsafe { std::hint::black_box(call)($($argument),*) }
        }
    )*};
}

cancellation_points! {
    fn pthread_testcancel();
    fn read(fd: c_int, buffer: *mut c_void, length: usize) -> isize;
    fn poll(fds: *mut pollfd, count: nfds_t, timeout: c_int) -> c_int;
    fn select(
        count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, timeout: *mut timeval
    ) -> c_int;
    fn getaddrinfo(
        node: *const c_char, service: *const c_char, hints: *const addrinfo, found: *mut *mut addrinfo
    ) -> c_int;
}
