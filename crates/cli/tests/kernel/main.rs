//! Linux's own RDMA stack, in an emulated guest, as the other end.

mod rxe;
mod siw;
