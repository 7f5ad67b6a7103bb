//! Rsockets, through the C interface and through stock programs.

mod fixture;
mod stock;
mod strangers;
mod streams;
mod waiting;
