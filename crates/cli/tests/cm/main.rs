//! The connection manager, through the C interface and through stock programs.

mod addresses;
mod connections;
mod datagrams;
mod endpoints;
mod extras;
mod lifetimes;
mod meeting;
mod stock;
