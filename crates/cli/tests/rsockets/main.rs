//! Rsockets, through the C interface and through stock programs.

mod fixture;
mod stock;
mod streams;
mod waiting;
